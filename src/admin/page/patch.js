// Updates the page in place, so that a refresh takes away neither selected text nor the focus.

/** The sections that are not being updated, since that would change text which is selected. @type {Set<string>} */
const heldSections = new Set();

/**
 * What it takes to give `node` the children of `next`, each step with the node that it changes.
 * @param {Node} node @param {Node} next @returns {{target: Node, apply: () => void}[]}
 */
function stepsToMatch(node, next) {
  const [have, want] = [[...node.childNodes], [...next.childNodes]];
  const changes = want.flatMap((wanted, index) => {
    const child = have[index];
    if (!child) return [{ target: wanted, apply: () => void node.appendChild(wanted) }];
    const isAlike = child.cloneNode().isEqualNode(wanted.cloneNode());
    return isAlike ? stepsToMatch(child, wanted) : [{ target: child, apply: () => child.replaceWith(wanted) }];
  });
  return [...changes, ...have.slice(want.length).map((child) => ({ target: child, apply: () => child.remove() }))];
}

/** @param {string} id @param {...Content} children */
function show(id, ...children) {
  const steps = stepsToMatch(byId(id), element("div", "", ...children));
  const selection = getSelection();
  if (selection?.type === "Range" && steps.some(({ target }) => selection.containsNode(target, true))) {
    heldSections.add(id);
  } else {
    heldSections.delete(id);
    for (const { apply } of steps) apply();
  }
  byId("held").hidden = heldSections.size === 0;
}

/** @param {string} id @param {Content[]} headings @param {Content[][]} rows @param {string} whenEmpty */
function showTable(id, headings, rows, whenEmpty) {
  /** @param {string} tag @param {Content[]} cells */
  const row = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell)));
  const body = element("tbody", "", ...rows.map((cells) => row("td", cells)));
  const table = element("table", "", element("thead", "", row("th", headings)), body);
  show(id, rows.length > 0 ? table : element("p", "muted", whenEmpty));
}

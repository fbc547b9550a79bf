// The table of namespaces: trouble first, then by the chosen column.

/** @type {Column[]} */
const COLUMNS = [
  { heading: "Failed/s", value: (now) => now.failures, format: count },
  { heading: "Keys/s", value: (now) => now.keys, format: count },
  { heading: "Hit ratio", value: (now) => now.hitRatio, format: percent },
  { heading: "Not fresh", value: (now) => now.notFresh / now.keys, format: percent },
  { heading: "p99", value: (now) => now.p99, format: latency },
  { heading: "Queries/s", value: (now) => now.queries, format: count },
  { heading: "Drops/s", value: (now) => now.drops, format: count },
  { heading: "Silent changes", value: (_, namespace) => namespace.silent_changes, format: count },
];

const order = { heading: "Name", isReversed: false };

/** A second press reverses the order. @param {string} heading */
function sortBy(heading) {
  order.isReversed = order.heading === heading && !order.isReversed;
  order.heading = heading;
}

/** @param {string} heading */
function sortButton(heading) {
  const isRising = (heading === "Name") !== order.isReversed;
  const button = element("button", "sort", heading, order.heading !== heading ? "" : isRising ? " ↑" : " ↓");
  button.dataset.sort = heading;
  return button;
}

/** @param {Namespace[]} namespaces @param {Status} status @param {Timeline} timeline */
function showNamespaces(namespaces, status, timeline) {
  const wanted = /** @type {HTMLInputElement} */ (byId("filter")).value.trim().toLowerCase();
  const listed = namespaces.filter(({ name }) => name.toLowerCase().includes(wanted)).map((namespace) => {
    const now = timeline.latest(namespace.name);
    return { namespace, trouble: troubleOf(namespace, status, now), values: COLUMNS.map(({ value }) => value(now, namespace)) };
  });
  const column = COLUMNS.findIndex(({ heading }) => heading === order.heading);
  const rank = (/** @type {number} */ value) => (Number.isNaN(value) ? -1 : value);
  // The status lists them by name, and sorting is stable.
  if (column >= 0) listed.sort((a, b) => rank(b.values[column]) - rank(a.values[column]));
  if (order.isReversed) listed.reverse();
  listed.sort((a, b) => Number(b.trouble !== "") - Number(a.trouble !== ""));

  const rows = listed.map(({ namespace: { name, origin, bloom }, trouble, values }) => {
    const filter = bloom?.in_use ? badge("good", `${count(bloom.keys)} keys`) : badge("warn", "bypassed");
    return [
      element("span", "name", name, element("small", "bad", trouble)),
      ...COLUMNS.map(({ format }, index) => format(values[index])),
      origin,
      bloom ? filter : NO_VALUE,
    ];
  });
  const sortable = ["Name", ...COLUMNS.map(({ heading }) => heading)].map(sortButton);
  showTable("namespaces", [...sortable, "Origin", "Bloom filter"], rows, wanted ? "No name matches." : "No policy is loaded.");
}

// Numbers as text, and elements. The scripts of this folder are served as one module, in the order page.rs gives.

const NO_VALUE = "–";
const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3, notation: "compact" });

/** @param {number} value */
function count(value) {
  return Number.isNaN(value) ? NO_VALUE : threeDigits.format(value);
}

/** @param {number} share */
function percent(share) {
  // Rounded down, so that 100% means no miss at all.
  return Number.isNaN(share) ? NO_VALUE : `${Math.floor(share * 1000 + 1e-9) / 10}%`;
}

/** @param {number} value @param {[number, string][]} units from the smallest */
function inUnits(value, units) {
  if (Number.isNaN(value)) return NO_VALUE;
  const [size, name] = units.findLast(([size]) => value >= size) ?? units[0];
  return `${Number((value / size).toPrecision(3))} ${name}`;
}

/** @param {number} value */
function bytes(value) {
  return inUnits(value, [[1, "B"], [2 ** 10, "KiB"], [2 ** 20, "MiB"], [2 ** 30, "GiB"]]);
}

/** @param {number} seconds */
function duration(seconds) {
  return inUnits(seconds, [[1e-6, "µs"], [1e-3, "ms"], [1, "s"], [60, "min"], [3600, "h"], [86400, "d"]]);
}

/**
 * Strings become text nodes, so nothing from the gateway is ever read as markup.
 * @param {string} tag @param {string} className @param {...Content} children
 */
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

/** @param {"good" | "warn" | "bad"} tone @param {string} text */
function badge(tone, text) {
  return element("span", `badge ${tone}`, text);
}

/** @param {string} id */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

// Line charts in SVG.

const PLOT = { left: 50, top: 8, height: 140, below: 20 };

/** @param {string} tag @param {Record<string, string | number>} attributes @param {...Content} children */
function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, String(value));
  node.append(...children);
  return node;
}

/** A top for the axis whose quarters are round numbers. @param {number} highest */
function axisTop(highest) {
  const magnitude = 10 ** Math.floor(Math.log10(highest));
  return magnitude * ([1, 1.2, 2, 4, 6, 8].find((step) => step * magnitude >= highest) ?? 10);
}

/**
 * The stretches in which a series has values, so that a gap is drawn as one.
 * @param {Point[]} points @param {Series} series
 */
function stretches(points, { field }) {
  /** @type {Point[][]} */
  const found = [[]];
  for (const point of points) {
    if (Number.isNaN(point.rates[field])) found.push([]);
    else found[found.length - 1].push(point);
  }
  return found.filter((stretch) => stretch.length > 0);
}

/** @param {Chart} chart @param {Point[]} points */
function drawChart({ id, series, format, lowestTop }, points) {
  const width = byId(id).clientWidth;
  // A latency beyond the last bucket is drawn at that bucket's bound.
  const finite = (/** @type {number} */ value) => (value === Infinity ? timeline.slowestBound : value);
  const values = points.flatMap(({ rates }) => series.map(({ field }) => finite(rates[field]) || 0));
  const top = axisTop(Math.max(lowestTop, ...values));
  const span = [30, 60].find((seconds) => points[0].age <= seconds) ?? HISTORY_SECONDS;
  const x = (/** @type {number} */ age) => width - 1 - (age / span) * (width - 1 - PLOT.left);
  const y = (/** @type {number} */ value) => PLOT.top + PLOT.height * (1 - value / top);

  const grid = [0, 1, 2, 3, 4].map((quarter) => (top * quarter) / 4).flatMap((value) => [
    shape("line", { x1: PLOT.left, x2: width, y1: y(value), y2: y(value) }),
    shape("text", { x: PLOT.left - 7, y: y(value) + 4, "text-anchor": "end" }, value ? format(value) : "0"),
  ]);
  const times = [
    shape("text", { x: x(span), y: y(0) + 16 }, `${duration(span)} ago`),
    shape("text", { x: x(0), y: y(0) + 16, "text-anchor": "end" }, "now"),
  ];
  const drawn = series.filter(({ field }, index) => index === 0 || points.some(({ rates }) => rates[field] > 0));
  const lines = drawn.toReversed().flatMap((one) =>
    stretches(points, one).flatMap((stretch) => {
      const line = stretch.map(({ age, rates }) => `${x(age)},${y(finite(rates[one.field]))}`).join(" ");
      const floor = `${x(stretch[stretch.length - 1].age)},${y(0)} ${x(stretch[0].age)},${y(0)}`;
      return [
        shape("polygon", { class: one.color, points: `${line} ${floor}` }),
        shape("polyline", { class: one.color, points: line }),
      ];
    }),
  );
  const latest = points[points.length - 1].rates;
  const legend = drawn.map(({ field, name, color }) =>
    element("span", "", element("i", color), name, element("b", "", format(latest[field]))),
  );
  const size = { width, height: y(0) + PLOT.below, "aria-hidden": "true" };
  show(id, shape("svg", size, ...grid, ...times, ...lines), element("div", "legend", ...legend));
}

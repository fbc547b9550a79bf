// A snapshot and its timeline, as the page's sections.

const LISTED_KEYS = 6;

/** @type {Chart[]} */
const CHARTS = [
  {
    id: "tier-chart",
    format: count,
    lowestTop: 4,
    series: [
      { field: "l1", name: "L1", color: "green" },
      { field: "l2", name: "L2", color: "blue" },
      { field: "origin", name: "origin", color: "amber" },
      { field: "filter", name: "filter", color: "violet" },
      { field: "fallback", name: "fallback", color: "red" },
    ],
  },
  {
    id: "latency-chart",
    format: duration,
    lowestTop: 1e-4,
    series: [
      { field: "p50", name: "median", color: "blue" },
      { field: "p99", name: "p99", color: "violet" },
    ],
  },
  {
    id: "origin-chart",
    format: count,
    lowestTop: 4,
    series: [
      { field: "queries", name: "queries", color: "amber" },
      { field: "slow", name: "slow", color: "violet" },
      { field: "failed", name: "failed", color: "red" },
      { field: "shed", name: "keys shed", color: "blue" },
    ],
  },
];

/** @param {"good" | "warn" | "bad"} tone @param {string} text */
function badge(tone, text) {
  return element("span", `badge ${tone}`, text);
}

/**
 * Leaves an unchanged section alone, so that text selected in it stays selected.
 * @param {string} id @param {...Content} children
 */
function show(id, ...children) {
  const next = byId(id).cloneNode();
  /** @type {HTMLElement} */ (next).append(...children);
  if (!next.isEqualNode(byId(id))) byId(id).replaceChildren(...next.childNodes);
}

/** @param {string} id @param {string[]} headings @param {Content[][]} rows @param {string} whenEmpty */
function showTable(id, headings, rows, whenEmpty) {
  /** @param {string} tag @param {Content[]} cells */
  const row = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell)));
  const body = element("tbody", "", ...rows.map((cells) => row("td", cells)));
  const table = element("table", "", element("thead", "", row("th", headings)), body);
  show(id, rows.length > 0 ? table : element("p", "muted", whenEmpty));
}

/** @param {Status} status */
function showProblems({ redis, origins, policy_problems }) {
  const problems = [
    ...(redis && !redis.leased ? ["This replica holds no lease: it is out of touch with Redis."] : []),
    ...origins.filter((origin) => origin.breaker_open).map(({ name }) => `The breaker of origin ${name} is open.`),
    ...origins.flatMap(({ name, follow }) => [
      ...(follow?.unverified.length ? [`Origin ${name} is not followed up to now, so cached answers of ${follow.unverified.join(", ")} are unverified.`] : []),
      ...(follow?.problems ?? []).map((problem) => `Origin ${name}: ${problem}`),
    ]),
    ...policy_problems,
  ];
  show("problems", ...problems.map((problem) => element("li", "", problem)));
}

/** @param {Status} status @param {Rates} now */
function showTiles({ l1, refresh }, now) {
  const tiles = [
    ["Keys per second", count(now.keys), `${count(now.errors)} failed calls/s`],
    ["Hit ratio", percent(now.hitRatio), `${percent(now.l1 / now.keys)} from L1`],
    ["p99 latency", duration(now.p99), `median ${duration(now.p50)}`],
    ["Queries per second", count(now.queries), `${count(now.invalidations)} invalidations/s`],
    ["L1 memory", bytes(l1.bytes), `of ${bytes(l1.capacity_bytes)}, ${count(l1.entries)} entries`],
    ["Refresh queue", `${refresh.queued} / ${refresh.queue_capacity}`, `${refresh.running} of ${refresh.workers} workers busy`],
  ];
  const cards = tiles.map(([name, value, detail]) =>
    element("div", "card", element("span", "muted", name), element("strong", "", value), element("span", "muted", detail)),
  );
  show("tiles", ...cards);
}

/** @param {Namespace[]} namespaces @param {Timeline} timeline */
function showNamespaces(namespaces, timeline) {
  const rows = namespaces.map(({ name, origin, bloom }) => {
    const now = timeline.latest(name);
    const filter = bloom?.in_use ? badge("good", `${count(bloom.keys)} keys`) : badge("warn", "bypassed");
    return [
      name,
      origin,
      count(now.keys),
      percent(now.hitRatio),
      percent(now.notFresh / now.keys),
      duration(now.p99),
      count(now.queries),
      element("span", now.errors > 0 ? "bad" : "", count(now.errors)),
      bloom ? filter : NO_VALUE,
    ];
  });
  const headings = ["Name", "Origin", "Keys/s", "Hit ratio", "Not fresh", "p99", "Queries/s", "Errors/s", "Bloom filter"];
  showTable("namespaces", headings, rows, "No policy is loaded.");
}

/** @param {Status} status */
function showOrigins({ origins }) {
  const rows = origins.map((origin) => [
    origin.name,
    `${origin.connections_in_use} / ${origin.max_connections}`,
    count(origin.waiting),
    origin.breaker_open ? badge("bad", "open") : badge("good", "closed"),
    origin.follow ? `${count(origin.follow.lag_ms)} ms` : "not followed",
  ]);
  showTable("origins", ["Name", "Connections in use", "Waiting", "Breaker", "Follow lag"], rows, "No origin is configured.");
}

/** @param {Status} status */
function showReplicas({ redis, replica_id }) {
  const replicas = redis?.leased ? redis.replicas.toSorted((a, b) => a.id.localeCompare(b.id)) : [];
  const rows = replicas.map(({ id, behind, lease_left_ms }) => [
    element("span", "", element("code", "", id), element("span", "muted", id === replica_id ? " this one" : "")),
    count(behind),
    lease_left_ms > 0 ? badge("good", "held") : badge("bad", "lapsed"),
  ]);
  const whenEmpty = redis ? "Unknown until Redis answers." : "No Redis is configured: this process runs alone.";
  showTable("replicas", ["Replica", "Log entries behind", "Lease"], rows, whenEmpty);
  if (!redis) return show("redis");
  const limit = redis.max_memory_bytes > 0 ? ` of ${bytes(redis.max_memory_bytes)}` : "";
  const usage = `Redis: ${bytes(redis.used_memory_bytes)}${limit}, ${redis.connected_clients} connections`;
  show("redis", redis.breaker_open ? badge("bad", "Redis's breaker is open") : usage);
}

/**
 * @param {string} id @param {string} heading @param {(value: number) => string} format
 * @param {{namespace: string, key: string, value: number}[]} keys
 */
function showKeys(id, heading, format, keys) {
  const top = keys.toSorted((a, b) => b.value - a.value).slice(0, LISTED_KEYS);
  const rows = top.map(({ namespace, key, value }) => [element("code", "", key || '""'), namespace, format(value)]);
  showTable(id, ["Key", "Namespace", heading], rows, "None so far.");
}

/** @param {Status} status @param {Timeline} timeline */
function showStatus(status, timeline) {
  const select = /** @type {HTMLSelectElement} */ (byId("scope"));
  const names = status.namespaces.map(({ name }) => name);
  const scope = names.includes(select.value) ? select.value : ALL;
  show("scope", new Option("All namespaces", ALL), ...names.map((name) => new Option(name, name)));
  if (select.value !== scope) select.value = scope;

  show("identity", `${status.version} · ${status.replica_id} · up ${duration(status.uptime_ms / 1000)}`);
  showProblems(status);
  showTiles(status, timeline.latest(scope));
  for (const chart of CHARTS) drawChart(chart, timeline.points(scope));
  const chosen = status.namespaces.filter(({ name }) => scope === ALL || name === scope);
  showNamespaces(chosen, timeline);
  showOrigins(status);
  showReplicas(status);
  const hot = chosen.flatMap(({ name, hot_keys }) =>
    hot_keys.map(({ key, gets_per_second }) => ({ namespace: name, key, value: gets_per_second })),
  );
  showKeys("hot-keys", "Gets/s", count, hot);
  const big = chosen.flatMap(({ name, big_keys }) =>
    big_keys.map(({ key, bytes }) => ({ namespace: name, key, value: bytes })),
  );
  showKeys("big-keys", "Size", bytes, big);
}

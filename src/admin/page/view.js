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
    format: latency,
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

/** @param {Status} status @param {Rates} now */
function showTiles({ l1, refresh }, now) {
  const tiles = [
    ["Keys per second", count(now.keys), `${count(now.failures)} failed calls/s`],
    ["Hit ratio", percent(now.hitRatio), `${percent(now.l1 / now.keys)} from L1`],
    ["p99 latency", latency(now.p99), `median ${latency(now.p50)}, mean ${duration(now.mean)}`],
    ["Queries per second", count(now.queries), `${count(now.invalidations)} invalidations/s`],
    ["L1 memory", bytes(l1.bytes), `of ${bytes(l1.capacity_bytes)}, ${count(l1.entries)} entries`],
    ["Refresh queue", `${refresh.queued} / ${refresh.queue_capacity}`, `${refresh.running} of ${refresh.workers} workers busy`],
  ];
  const cards = tiles.map(([name, value, detail]) =>
    element("div", "card", element("span", "muted", name), element("strong", "", value), element("span", "muted", detail)),
  );
  show("tiles", ...cards);
}

/** @param {Status} status */
function showOrigins({ origins }) {
  const rows = origins.map((origin) => [
    element("span", "name", origin.name),
    `${origin.connections_in_use} / ${origin.max_connections}`,
    count(origin.waiting),
    origin.breaker_open ? badge("bad", "open") : badge("good", "closed"),
    origin.follow ? duration(origin.follow.lag_ms / 1000) : "not followed",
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
  if (!redis?.leased || redis.used_memory_bytes === 0) return show("redis");
  const limit = redis.max_memory_bytes > 0 ? ` of ${bytes(redis.max_memory_bytes)}` : "";
  const usage = `Redis: ${bytes(redis.used_memory_bytes)}${limit}, ${redis.connected_clients} connections`;
  show("redis", usage);
}

/**
 * @param {string} id @param {string} heading @param {string} whenEmpty
 * @param {{namespace: string, key: string, value: number, shown: Content}[]} keys
 */
function showKeys(id, heading, whenEmpty, keys) {
  const top = keys.toSorted((a, b) => b.value - a.value).slice(0, LISTED_KEYS);
  const rows = top.map(({ namespace, key, shown }) => [element("code", "", key || '""'), element("span", "name", namespace), shown]);
  showTable(id, ["Key", "Namespace", heading], rows, whenEmpty);
}

/** @param {Status} status @param {Timeline} timeline */
function showStatus(status, timeline) {
  const select = /** @type {HTMLSelectElement} */ (byId("scope"));
  const names = status.namespaces.map(({ name }) => name);
  const scope = names.find((name) => `#${name}` === location.hash) ?? ALL;
  show("scope", new Option("All namespaces", ALL), ...names.map((name) => new Option(name, name)));
  if (select.value !== scope) select.value = scope;

  show("identity", `${status.version} · ${status.replica_id} · up ${duration(status.uptime_ms / 1000)}`);
  show("problems", ...problemsOf(status, timeline).map((problem) => element("li", "", problem)));
  showTiles(status, timeline.latest(scope));
  for (const chart of CHARTS) drawChart(chart, timeline.points(scope));
  const chosen = status.namespaces.filter(({ name }) => scope === ALL || name === scope);
  showNamespaces(chosen, status, timeline);
  showOrigins(status);
  showReplicas(status);
  const hot = chosen.flatMap(({ name, hot_keys }) =>
    hot_keys.map(({ key, gets_per_second }) => ({ namespace: name, key, value: gets_per_second, shown: count(gets_per_second) })),
  );
  showKeys("hot-keys", "Gets/s", "None is read more than about 150 times a second.", hot);
  const big = chosen.flatMap(({ name, big_keys }) =>
    big_keys.map(({ key, bytes: size, refused }) => {
      const shown = refused ? badge("bad", `over ${bytes(size)}, refused`) : bytes(size);
      return { namespace: name, key, value: size + Number(refused), shown };
    }),
  );
  showKeys("big-keys", "Size", "None has 10 KiB or more.", big);
}

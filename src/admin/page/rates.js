// Rates and percentiles from the difference of two snapshots.

/** @param {number[]} values */
function sum(values) {
  return values.reduce((total, value) => total + value, 0);
}

/** A namespace's counts by name. `reason:` and `bucket:` begin those of failures and latencies. @param {Namespace} namespace */
function countsOf({ gets, errors, latency, queries, invalidations, failed_invalidations, dropped_keys, dropped_whole }) {
  /** @type {Counts} */
  const counts = new Map([
    ["keys", sum(gets.map(({ count }) => count))],
    ["notFresh", sum(gets.filter(({ freshness }) => freshness !== "fresh").map(({ count }) => count))],
    ["failures", sum(Object.values(errors)) + failed_invalidations],
    ["reason:INVALIDATION_UNCONFIRMED", failed_invalidations],
    ["invalidations", invalidations],
    ["drops", dropped_keys + dropped_whole],
    ["queries", queries.sent],
    ["failed", queries.failed],
    ["slow", queries.slow],
    ["shed", queries.shed],
    ["seconds", latency.sum_seconds],
  ]);
  for (const { tier, count } of gets) add(counts, tier, count);
  for (const [reason, calls] of Object.entries(errors)) add(counts, `reason:${reason}`, calls);
  for (const [index, calls] of latency.counts.entries()) add(counts, `bucket:${index}`, calls);
  return counts;
}

/** @param {Counts} counts @param {string} name @param {number} value */
function add(counts, name, value) {
  counts.set(name, (counts.get(name) ?? 0) + value);
}

/** A namespace that is new, or was removed and added again, counts from zero. @param {Counts | undefined} before @param {Counts} after */
function growth(before, after) {
  if (!before || [...before].some(([name, value]) => (after.get(name) ?? 0) < value)) return after;
  return new Map([...after].map(([name, value]) => [name, value - (before.get(name) ?? 0)]));
}

/**
 * Interpolates within a bucket, as Prometheus does. NaN without calls, and Infinity beyond the last bound.
 * @param {number} share @param {number[]} bounds @param {number[]} buckets
 */
function quantile(share, bounds, buckets) {
  let rank = share * sum(buckets);
  for (const [index, calls] of buckets.entries()) {
    if (calls > 0 && rank <= calls) {
      const lower = bounds[index - 1] ?? 0;
      return lower + ((bounds[index] ?? Infinity) - lower) * (rank / calls);
    }
    rank -= calls;
  }
  return NaN;
}

/** All are NaN for no time at all. @param {Counts} grown @param {number} seconds @param {number[]} bounds @returns {Rates} */
function rates(grown, seconds, bounds) {
  const total = (/** @type {string} */ name) => grown.get(name) ?? 0;
  const perSecond = /** @type {Record<Counter, number>} */ (Object.fromEntries(COUNTERS.map((name) => [name, total(name) / seconds])));
  const buckets = [...bounds, Infinity].map((_, index) => total(`bucket:${index}`));
  const reasons = [...grown].filter(([name, calls]) => name.startsWith("reason:") && calls > 0);
  return {
    ...perSecond,
    hitRatio: (total("l1") + total("l2") + total("filter")) / total("keys"),
    p50: quantile(0.5, bounds, buckets),
    p99: quantile(0.99, bounds, buckets),
    mean: total("seconds") / sum(buckets),
    reasons: reasons.sort((a, b) => b[1] - a[1]).map(([name]) => name.slice("reason:".length)),
  };
}

/** @type {Counter[]} */
const COUNTERS = ["keys", "notFresh", "l1", "l2", "origin", "filter", "fallback", "failures", "invalidations", "drops", "queries", "failed", "slow", "shed"];
/** The scope of all namespaces together; no namespace has this name. */
const ALL = "";
const AVERAGE_SECONDS = 5;
const HISTORY_SECONDS = 120;

/** One replica's recent rates, by scope. */
class Timeline {
  /** @type {{time: number, scopes: Map<string, Counts>}[]} */
  #recent = [];
  /** @type {{time: number, scopes: Map<string, Rates>}[]} */
  #history = [];
  #replica = "";
  /** The last latency bucket has the calls that took longer than this. */
  slowestBound = Infinity;

  /** @param {Status} status */
  add(status) {
    if (status.replica_id !== this.#replica) {
      [this.#recent, this.#history, this.#replica] = [[], [], status.replica_id];
    }
    const time = status.uptime_ms / 1000;
    const scopes = new Map(status.namespaces.map((namespace) => [namespace.name, countsOf(namespace)]));
    const bounds = status.namespaces[0]?.latency.upper_bounds_seconds ?? [];
    this.slowestBound = bounds.at(-1) ?? Infinity;
    // After a pause this leaves only the new snapshot, whose rates are unknown and so make a gap.
    this.#recent = [...this.#recent, { time, scopes }].filter((sample) => time - sample.time < AVERAGE_SECONDS + 0.5);

    const [base, now, all] = [this.#recent[0], new Map(), new Map()];
    for (const [scope, counts] of scopes) {
      const grown = growth(base.scopes.get(scope), counts);
      now.set(scope, rates(grown, time - base.time, bounds));
      for (const [name, value] of grown) add(all, name, value);
    }
    now.set(ALL, rates(all, time - base.time, bounds));
    this.#history = [...this.#history, { time, scopes: now }].filter((sample) => time - sample.time <= HISTORY_SECONDS);
  }

  /** @param {string} scope one in the last snapshot */
  latest(scope) {
    return /** @type {Rates} */ (this.#history.at(-1)?.scopes.get(scope));
  }

  /** @param {string} scope @returns {Point[]} */
  points(scope) {
    const now = this.#history.at(-1)?.time ?? 0;
    return this.#history.map(({ time, scopes }) => ({ age: now - time, rates: scopes.get(scope) ?? rates(new Map(), 0, []) }));
  }
}

const timeline = new Timeline();

/** @param {number} seconds */
function latency(seconds) {
  return seconds === Infinity ? `over ${duration(timeline.slowestBound)}` : duration(seconds);
}

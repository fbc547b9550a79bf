// Rates and percentiles from the difference of two snapshots.

/** @param {number[]} values */
function sum(values) {
  return values.reduce((total, value) => total + value, 0);
}

/** @param {Namespace[]} namespaces @returns {Totals} */
function totals(namespaces) {
  /** @param {(namespace: Namespace) => number} value */
  const total = (value) => sum(namespaces.map(value));
  /** @param {(get: GetCount) => boolean} matches */
  const gets = (matches) => total((namespace) => sum(namespace.gets.filter(matches).map((get) => get.count)));
  const latency = namespaces[0]?.latency ?? { upper_bounds_seconds: [], counts: [] };
  return {
    counters: {
      keys: gets(() => true),
      l1: gets((get) => get.tier === "l1"),
      l2: gets((get) => get.tier === "l2"),
      origin: gets((get) => get.tier === "origin"),
      filter: gets((get) => get.tier === "filter"),
      fallback: gets((get) => get.tier === "fallback"),
      notFresh: gets((get) => get.freshness !== "fresh"),
      errors: total((namespace) => sum(Object.values(namespace.errors))),
      invalidations: total((namespace) => namespace.invalidations),
      queries: total((namespace) => namespace.queries.sent),
      failed: total((namespace) => namespace.queries.failed),
      slow: total((namespace) => namespace.queries.slow),
      shed: total((namespace) => namespace.queries.shed),
    },
    bounds: latency.upper_bounds_seconds,
    buckets: latency.counts.map((_, index) => total((namespace) => namespace.latency.counts[index])),
  };
}

/**
 * Interpolates within a bucket, as Prometheus's histogram_quantile does. NaN without calls.
 * @param {number} share @param {number[]} bounds @param {number[]} buckets
 */
function quantile(share, bounds, buckets) {
  let rank = share * sum(buckets);
  for (const [index, calls] of buckets.entries()) {
    if (calls > 0 && rank <= calls) {
      const lower = bounds[index - 1] ?? 0;
      return lower + ((bounds[index] ?? lower) - lower) * (rank / calls);
    }
    rank -= calls;
  }
  return NaN;
}

/** @param {Totals} before @param {Totals} after @param {number} seconds @returns {Rates} */
function rates(before, after, seconds) {
  const names = /** @type {Counter[]} */ (Object.keys(after.counters));
  // A total falls when a namespace is removed.
  const entries = names.map((name) => [name, Math.max(0, after.counters[name] - before.counters[name]) / seconds]);
  const perSecond = /** @type {Record<Counter, number>} */ (Object.fromEntries(entries));
  const buckets = after.buckets.map((calls, index) => Math.max(0, calls - (before.buckets[index] ?? 0)));
  return {
    ...perSecond,
    hitRatio: (perSecond.l1 + perSecond.l2 + perSecond.filter) / perSecond.keys,
    p50: quantile(0.5, after.bounds, buckets),
    p99: quantile(0.99, after.bounds, buckets),
  };
}

/** The scope of all namespaces together; no namespace has this name. */
const ALL = "";
const AVERAGE_SECONDS = 5;
const HISTORY_SECONDS = 120;

/** One replica's recent rates, by scope. */
class Timeline {
  /** @type {{time: number, scopes: Map<string, Totals>}[]} */
  #recent = [];
  /** @type {{time: number, scopes: Map<string, Rates>}[]} */
  #history = [];
  #replica = "";

  /** @param {Status} status */
  add(status) {
    if (status.replica_id !== this.#replica) {
      [this.#recent, this.#history, this.#replica] = [[], [], status.replica_id];
    }
    const time = status.uptime_ms / 1000;
    const scopes = new Map(status.namespaces.map((namespace) => [namespace.name, totals([namespace])]));
    scopes.set(ALL, totals(status.namespaces));

    const base = this.#recent[0] ?? { time, scopes };
    const now = new Map();
    for (const [scope, after] of scopes) now.set(scope, rates(base.scopes.get(scope) ?? after, after, time - base.time));
    this.#recent = [...this.#recent, { time, scopes }].filter((sample) => time - sample.time < AVERAGE_SECONDS - 0.5);
    this.#history = [...this.#history, { time, scopes: now }].filter((sample) => time - sample.time <= HISTORY_SECONDS);
  }

  /** @param {string} scope one in the last snapshot */
  latest(scope) {
    return /** @type {Rates} */ (this.#history.at(-1)?.scopes.get(scope));
  }

  /** @param {string} scope @returns {Point[]} */
  points(scope) {
    const now = this.#history.at(-1)?.time ?? 0;
    return this.#history.flatMap(({ time, scopes }) => {
      const found = scopes.get(scope);
      return found ? [{ age: now - time, rates: found }] : [];
    });
  }
}

// What the page reads of StatusResponse in admin.proto, and its own types.

interface Status {
  version: string;
  replica_id: string;
  uptime_ms: number;
  l1: { entries: number; bytes: number; capacity_bytes: number };
  refresh: { running: number; workers: number; queued: number; queue_capacity: number };
  redis: Redis | null;
  origins: Origin[];
  namespaces: Namespace[];
  policy_problems: string[];
  phase: "starting" | "serving" | "draining";
}

interface Origin {
  name: string;
  breaker_open: boolean;
  connections_in_use: number;
  max_connections: number;
  waiting: number;
  follow: Follow | null;
}

interface Follow {
  lag_ms: number;
  unverified: string[];
  problems: string[];
}

interface Redis {
  leased: boolean;
  breaker_open: boolean;
  replicas: { id: string; lease_left_ms: number; behind: number }[];
  remembered_invalidations: number;
  used_memory_bytes: number;
  max_memory_bytes: number;
  connected_clients: number;
}

interface Namespace {
  name: string;
  origin: string;
  gets: GetCount[];
  errors: Record<string, number>;
  latency: { upper_bounds_seconds: number[]; counts: number[]; sum_seconds: number };
  queries: { sent: number; failed: number; slow: number; shed: number };
  invalidations: number;
  failed_invalidations: number;
  silent_changes: number;
  dropped_keys: number;
  dropped_whole: number;
  bloom: { in_use: boolean; keys: number } | null;
  hot_keys: { key: string; gets_per_second: number }[];
  big_keys: { key: string; bytes: number; refused: boolean }[];
}

type GetCount = { tier: Tier; freshness: string; count: number };
type Tier = "l1" | "l2" | "origin" | "filter" | "fallback";
type Counter = Tier | "keys" | "notFresh" | "failures" | "invalidations" | "drops" | "queries" | "failed" | "slow" | "shed";
type Counts = Map<string, number>;
type Figure = Counter | "hitRatio" | "p50" | "p99" | "mean";
type Rates = Record<Figure, number> & { reasons: string[] };
type Point = { age: number; rates: Rates };
type Series = { field: Figure; name: string; color: string };
type Chart = { id: string; series: Series[]; format: (value: number) => string; lowestTop: number };
type Column = { heading: string; value: (now: Rates, namespace: Namespace) => number; format: (value: number) => string };
type Content = Node | string;

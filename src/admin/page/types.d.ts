// What the page reads of StatusResponse in admin.proto, and its own types.

interface Status {
  version: string;
  replica_id: string;
  uptime_ms: number;
  l1: { entries: number; bytes: number; capacity_bytes: number };
  refresh: { running: number; workers: number; queued: number; queue_capacity: number };
  redis: Redis | null;
  origins: { name: string; breaker_open: boolean; connections_in_use: number; max_connections: number; waiting: number; follow: Follow | null }[];
  namespaces: Namespace[];
  policy_problems: string[];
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
  used_memory_bytes: number;
  max_memory_bytes: number;
  connected_clients: number;
}

interface Namespace {
  name: string;
  origin: string;
  gets: GetCount[];
  errors: Record<string, number>;
  latency: { upper_bounds_seconds: number[]; counts: number[] };
  queries: { sent: number; failed: number; slow: number; shed: number };
  invalidations: number;
  bloom: { in_use: boolean; keys: number } | null;
  hot_keys: { key: string; gets_per_second: number }[];
  big_keys: { key: string; bytes: number }[];
}

type GetCount = { tier: Tier; freshness: string; count: number };
type Tier = "l1" | "l2" | "origin" | "filter" | "fallback";
type Counter = Tier | "keys" | "notFresh" | "errors" | "invalidations" | "queries" | "failed" | "slow" | "shed";
type Totals = { counters: Record<Counter, number>; bounds: number[]; buckets: number[] };
type Rates = Record<Counter | "hitRatio" | "p50" | "p99", number>;
type Point = { age: number; rates: Rates };
type Series = { field: keyof Rates; name: string; color: string };
type Chart = { id: string; series: Series[]; format: (value: number) => string; lowestTop: number };
type Content = Node | string;

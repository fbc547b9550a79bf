// What is wrong, in plain words.

const NAMED_AT_MOST = 3;

/** @param {string[]} names */
function someOf(names) {
  const others = names.length - NAMED_AT_MOST;
  return names.slice(0, NAMED_AT_MOST).join(", ") + (others > 0 ? ` and ${others} more` : "");
}

/** Why a namespace needs a look; empty if it does not. @param {Namespace} namespace @param {Status} status @param {Rates} now */
function troubleOf({ name, origin }, { origins }, now) {
  const isBehind = origins.find((each) => each.name === origin)?.follow?.unverified.includes(name);
  return [...now.reasons, ...(isBehind ? ["unverified, since the follower is behind"] : [])].join(", ");
}

/** @param {Redis} redis */
function redisProblems({ leased, breaker_open, remembered_invalidations: waiting }) {
  const wait = waiting === 1 ? "1 invalidation waits" : `${waiting} invalidations wait`;
  if (!leased) {
    return [`This replica is out of touch with Redis. Cached answers are unverified, Invalidate fails, and ${wait} to be sent.`];
  }
  return [
    ...(breaker_open ? ["Part of Redis does not answer, so its keys are read from the database."] : []),
    ...(waiting > 0 ? [`${wait} for Redis.`] : []),
  ];
}

/** @param {Origin} origin */
function originProblems({ name, breaker_open, follow }) {
  const behind = follow?.unverified ?? [];
  const lag = duration((follow?.lag_ms ?? 0) / 1000);
  return [
    ...(breaker_open ? [`Origin ${name} does not answer, so keys that are not cached fail.`] : []),
    ...(behind.length > 0 ? [`The follower of origin ${name} is behind (last confirmed ${lag} ago), so cached answers of ${someOf(behind)} are unverified.`] : []),
    ...(follow?.problems ?? []).map((problem) => `Origin ${name}: ${problem}`),
  ];
}

/** @param {Status} status @param {Timeline} timeline */
function problemsOf({ redis, origins, namespaces, policy_problems }, timeline) {
  const failing = namespaces.map(({ name }) => name).filter((name) => timeline.latest(name).failures > 0);
  return [
    ...(redis ? redisProblems(redis) : []),
    ...origins.flatMap(originProblems),
    ...(failing.length > 0 ? [`Calls fail in ${someOf(failing)}: ${someOf(timeline.latest(ALL).reasons)}.`] : []),
    ...policy_problems,
  ];
}

-- Reports a replica's cursor, renews its lease and returns what is new, as one step.
-- ARGV, from 2: the replica's ID, the channel to wake, its epoch, its cursor, the cursor to report to the others,
-- the most entries that it takes, and the digest of its declarations.
local id, cursor, reported, most, digest = ARGV[2], tonumber(ARGV[5]), tonumber(ARGV[6]), tonumber(ARGV[7]), ARGV[8]
-- How long a set of declarations outlives its last replica, so that one which restarts finds it still there.
local KEEP_UNUSED_MS = 60 * 1000
-- Beyond this many sets, one goes as soon as no lease can rest on it.
local MANY_SETS = 16

local log = open_log()
local same_epoch = ARGV[4] == log.epoch

local members = unpacked(log.members)
members[id] = {now + LEASE_MS, same_epoch and reported or 0}
local settled = store_members(log, members, ARGV[3])

local declared = log.rules[digest] ~= nil
if declared then
  log.rules[digest][2] = now
  local sets = 0
  for _ in pairs(log.rules) do
    sets = sets + 1
  end
  local keep_ms = sets > MANY_SETS and LEASE_MS or KEEP_UNUSED_MS
  for other, set in pairs(log.rules) do
    if set[2] + keep_ms < now then
      log.rules[other], log.rules_count = nil, log.rules_count + 1
      redis.call('HDEL', control, 'r:' .. other)
    end
  end
  store_rules(log)
end

local continues = same_epoch and cursor <= log.tail and log.tail - cursor <= RING
local entries, stamps = {}, {}
if continues then
  for position = cursor + 1, math.min(log.tail, cursor + most) do
    entries[#entries + 1] = redis.call('HGET', control, 'l:' .. position % RING)
  end
else
  for namespace, stamp in pairs(unpacked(redis.call('HGET', control, 'stamps'))) do
    stamps[#stamps + 1] = {namespace, stamp}
  end
end

local replicas = {}
for other, member in pairs(members) do
  replicas[#replicas + 1] = {other, member[1] - now, log.tail - member[2]}
end

return {
  'epoch', log.epoch,
  'node', log.node,
  'config_epoch', tonumber(redis.call('HGET', control, 'config_epoch')) or 0,
  'now', now,
  'tail', log.tail,
  'settled', settled,
  'rules_version', rules_version(log),
  'declared', declared and 1 or 0,
  'continues', continues and 1 or 0,
  'entries', entries,
  'stamps', stamps,
  'replicas', replicas,
}

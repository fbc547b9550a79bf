-- Reports a replica's cursor, renews its lease and returns what is new, as one step.
local id, channel, epoch, cursor = ARGV[2], ARGV[3], ARGV[4], tonumber(ARGV[5])
-- The cursor to tell the others, and this node's time in the last reply that the replica applied to the log's end.
local reported, caught_up_at = tonumber(ARGV[6]), tonumber(ARGV[7])
-- The most entries that it takes, the digest of its declarations, and whether it has adopted earlier epochs.
local most, digest, knows_adopted = tonumber(ARGV[8]), ARGV[9], ARGV[10] == '1'

-- Two turns of renewal. A replica that has been behind for longer is not renewed, since each Invalidate would wait for it.
local LONGEST_BEHIND_MS = LEASE_MS * 2 / 5
-- How long a set of declarations outlives its last replica, so that one which restarts finds it still there.
local KEEP_UNUSED_MS = 60 * 1000
-- Beyond this many sets, one goes as soon as no lease can rest on it.
local MANY_SETS = 16

local log = open_log()
local same_epoch = epoch == log.epoch

-- The lease.
local members = unpacked(log.members)
local granted = same_epoch and (reported == log.tail or now - caught_up_at <= LONGEST_BEHIND_MS)
if granted then
  members[id] = {now + LEASE_MS, reported, true}
elseif same_epoch and members[id] then
  members[id][2] = reported
end
local settled = store_members(log, members, channel)

local replicas, guarded = {}, true
for other, member in pairs(members) do
  replicas[#replicas + 1] = {other, member[1] - now, log.tail - member[2]}
  guarded = guarded and member[3] == true
end
if guarded then
  extend_guard(log)
end

-- The declarations.
local declared = log.rules[digest] ~= nil
if declared then
  log.rules[digest][2] = now
  local sets = {}
  for other in pairs(log.rules) do
    if other ~= GUARD then
      sets[#sets + 1] = other
    end
  end
  local keep_ms = #sets > MANY_SETS and LEASE_MS or KEEP_UNUSED_MS
  for _, other in ipairs(sets) do
    if log.rules[other][2] + keep_ms < now then
      log.rules[other], log.rules_count = nil, log.rules_count + 1
      redis.call('HDEL', control, 'r:' .. other)
    end
  end
end
store_rules(log)

-- The log.
local continues = same_epoch and cursor <= log.tail and log.tail - cursor <= RING
local entries = {}
if continues then
  for position = cursor + 1, math.min(log.tail, cursor + most) do
    entries[#entries + 1] = redis.call('HGET', control, 'l:' .. position % RING)
  end
end

return {
  'epoch', log.epoch,
  'node', log.node,
  'config_epoch', tonumber(redis.call('HGET', control, 'config_epoch')) or 0,
  'now', now,
  'tail', log.tail,
  'settled', settled,
  'granted', granted and 1 or 0,
  'guarded', guarded and 1 or 0,
  'rules_version', rules_version(log),
  'rules_count', log.rules_count,
  'declared', declared and 1 or 0,
  'continues', continues and 1 or 0,
  'entries', entries,
  'stamps', continues and {} or read_stamps(),
  'parents', same_epoch and {} or unpacked(redis.call('HGET', control, 'parents')),
  'has_adopted', tonumber(redis.call('HGET', control, 'has_adopted')) or 0,
  'adopted', not (continues and knows_adopted) and redis.call('HGET', control, 'adopted') or '',
  'replicas', replicas,
}

-- Reports a replica's cursor, renews its lease and returns what is new, as one step.
-- ARGV, from 2: the replica's ID, the channel to wake, its epoch, its cursor, the most entries that it takes,
-- the digest of its `invalidate_with` rules, and their text unless it believes that they are known.
local id, cursor, most, digest, text = ARGV[2], tonumber(ARGV[5]), tonumber(ARGV[6]), ARGV[7], ARGV[8]
-- Long enough that a restart of the whole fleet keeps the L2 entries that depend on the rules.
local KEEP_RULES_MS = 10 * 60 * 1000

local log = open_log()
local same_epoch = ARGV[4] == log.epoch

local members = unpacked(log.members)
members[id] = {now + LEASE_MS, same_epoch and cursor or 0}
local settled = store_members(log, members, ARGV[3])

if text ~= '' and not log.rules[digest] then
  log.rules_count = log.rules_count + 1
  log.rules[digest] = {log.rules_count, now}
  redis.call('HSET', control, 'r:' .. digest, text)
end
if next(log.rules) then
  for other, declared in pairs(log.rules) do
    if other == digest then
      declared[2] = now
    elseif declared[2] + KEEP_RULES_MS < now then
      log.rules[other], log.rules_count = nil, log.rules_count + 1
      redis.call('HDEL', control, 'r:' .. other)
    end
  end
  redis.call('HSET', control, 'rules', cmsgpack.pack(log.rules), 'rules_count', log.rules_count)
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

local rules_stamp = log.rules[digest] and log.rules[digest][1] or 0
return {log.epoch, log.node, now, log.tail, settled, rules_stamp, continues and 1 or 0, entries, stamps, replicas}

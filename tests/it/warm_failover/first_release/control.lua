-- Put before each script on the control key, KEYS[1]. ARGV[1] is a random name for a new epoch.
--
-- Everything lives in this one hash, so that an eviction takes all of it or nothing:
--   epoch, node, born   the epoch, the replication ID under which it began, and when
--   tail, l:<n>         the last log entry's number, and the ring of entries
--   members, settled    each lease's end and cursor, and the least of the cursors
--   stamps              for each namespace, the entry that last invalidated all of it
--   rules, r:<digest>   when each set of `invalidate_with` rules was first and last declared, and its text
--   rules_count         how often those sets have changed
local RING = 2048
local control = KEYS[1]

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function unpacked(field)
  return field and cmsgpack.unpack(field) or {}
end

local function open_log()
  local node = primary_id()
  local fields = redis.call('HMGET', control, 'epoch', 'node', 'born', 'tail', 'members', 'settled', 'rules', 'rules_count')
  if fields[2] ~= node then
    -- Lost, or a copy from another node or an earlier run, which may lack acknowledged entries.
    fields = {ARGV[1] .. '-' .. time[1] .. time[2], node, now, 0}
    redis.call('UNLINK', control)
    redis.call('HSET', control, 'epoch', fields[1], 'node', node, 'born', now, 'tail', 0)
  end
  return {
    epoch = fields[1], node = node, born = tonumber(fields[3]), tail = tonumber(fields[4]),
    members = fields[5], settled = tonumber(fields[6]) or 0,
    rules = unpacked(fields[7]), rules_count = tonumber(fields[8]) or 0,
  }
end

-- Drops lapsed leases, stores the rest, and returns how far all of them have applied the log.
local function store_members(log, members, channel)
  local settled = log.tail
  for id, member in pairs(members) do
    if member[1] < now then
      members[id] = nil
    else
      settled = math.min(settled, member[2])
    end
  end
  if now <= log.born + LEASE_MS then
    -- Leases of the epoch before are forgotten, but may still run.
    settled = 0
  end
  redis.call('HSET', control, 'members', cmsgpack.pack(members), 'settled', settled)
  if settled > log.settled then
    redis.pcall('PUBLISH', channel, '')
  end
  return settled
end

-- Put before each script on the control key, KEYS[1]. ARGV[1] is a random name for a new epoch.
--
-- Everything lives in this one hash, so that an eviction takes all of it or nothing:
--   epoch, node, born   the epoch, the replication ID under which it began, and when
--   config_epoch        Sentinel's config-epoch when it began, if `replace.lua` began it
--   tail, l:<n>         the last log entry's number, and the ring of entries
--   members, settled    each lease's end, its cursor and `true` (not from 0.1.0); and the least of the cursors
--   stamps              for each namespace, the entry that last invalidated all of it
--   rules, r:<digest>   for each set of declarations: `rules_count` when it came, when it was last in use; and its text
--   rules_count         how often those sets have changed
--   parents             the copies from which this epoch descends, newest first
--   adopted             the earlier epochs whose entries count in this one, as `adoption.rs` wrote them
--   has_adopted         set with it, so that a renewal need not read it
local RING = 2048
local MOST_PARENTS = 4
local control = KEYS[1]

local now, exact_time = read_clock()

local function unpacked(field)
  return field and cmsgpack.unpack(field) or {}
end

local function read_log()
  local fields = redis.call('HMGET', control, 'epoch', 'node', 'born', 'tail', 'members', 'settled', 'rules', 'rules_count')
  return {
    epoch = fields[1], node = fields[2], born = tonumber(fields[3]), tail = tonumber(fields[4]),
    members = fields[5], settled = tonumber(fields[6]) or 0,
    rules = unpacked(fields[7]), rules_count = tonumber(fields[8]) or 0,
  }
end

local function store_rules(log)
  redis.call('HSET', control, 'rules', cmsgpack.pack(log.rules), 'rules_count', log.rules_count)
end

-- As a list of pairs.
local function read_stamps()
  local stamps = {}
  for namespace, stamp in pairs(unpacked(redis.call('HGET', control, 'stamps'))) do
    stamps[#stamps + 1] = {namespace, stamp}
  end
  return stamps
end

-- Version 0.1.0 acknowledges an Invalidate by a timer, so beside it a running lease proves nothing about another epoch.
-- The guard is a set of declarations that it cannot read, which makes it refuse to append. It drops a set ten minutes
-- after its last use, so the guard is dated such that it goes one lease from now.
local GUARD = 'guard'
local function extend_guard(log)
  if not log.rules[GUARD] then
    log.rules_count = log.rules_count + 1
    redis.call('HSET', control, 'r:' .. GUARD, '"newer replicas make way for this one within 2 s"')
  end
  log.rules[GUARD] = {0, now + LEASE_MS - 10 * 60 * 1000}
end

-- Replaces `copy`, which is what the key holds. If that is guarded, it becomes a parent and hands its declarations on.
local function begin_epoch(copy, node)
  local parents, texts = unpacked(redis.call('HGET', control, 'parents')), {}
  table.insert(parents, 1, {copy.epoch, copy.tail or 0, copy.rules_count, read_stamps()})
  parents[MOST_PARENTS + 1] = nil
  for digest in pairs(copy.rules) do
    texts[digest] = redis.call('HGET', control, 'r:' .. digest)
  end

  redis.call('UNLINK', control)
  redis.call('HSET', control, 'epoch', ARGV[1] .. '-' .. exact_time, 'node', node, 'born', now, 'tail', 0)
  if copy.rules[GUARD] then
    redis.call('HSET', control, 'parents', cmsgpack.pack(parents))
    for digest, set in pairs(copy.rules) do
      set[2] = now
      redis.call('HSET', control, 'r:' .. digest, texts[digest])
    end
    extend_guard(copy)
    store_rules(copy)
  end
end

local function open_log()
  local log, node = read_log(), primary_id()
  if log.node == node then
    return log
  end
  -- Lost, or a copy from another node or an earlier run, which may lack acknowledged entries.
  begin_epoch(log, node)
  return read_log()
end

-- Changes whenever the sets of declarations do.
local function rules_version(log)
  return log.epoch .. '/' .. log.rules_count
end

-- Appends ARGV from `first` on.
local function append_entries(log, first)
  for i = first, #ARGV do
    local entry = ARGV[i]
    log.tail = log.tail + 1
    redis.call('HSET', control, 'l:' .. log.tail % RING, entry, 'tail', log.tail)
    if string.sub(entry, 1, 1) == 'n' then
      local stamps = unpacked(redis.call('HGET', control, 'stamps'))
      for at = 2, #entry, 8 do
        stamps[string.sub(entry, at, at + 7)] = log.tail
      end
      redis.call('HSET', control, 'stamps', cmsgpack.pack(stamps))
    end
  end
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

-- A fold's hash, in which its variants and spellings lie side by side. For an entry's field F it has:
--   F          the entry
--   F:token    its fill token, and F:lapse, the time in ms at which that lapses
--   F:0, F:1   the pieces of a large value
-- `members` lists each F with the time until which it is needed and its number of pieces, the last written last.
local MOST_MEMBERS = 256
local now, exact_time = read_clock()
local members_of = {}

-- The member for a field, which becomes the newest and is needed for at least `life` ms.
local function touch(hash, field, life)
  if not members_of[hash] then
    local packed = redis.call('HGET', hash, 'members')
    members_of[hash] = packed and cmsgpack.unpack(packed) or {}
  end
  local members, member = members_of[hash], {field, 0, 0}
  for i = #members, 1, -1 do
    if members[i][1] == field then
      member = table.remove(members, i)
      break
    end
  end
  member[2] = math.max(member[2], now + life)
  members[#members + 1] = member
  return member
end

local function drop_pieces(hash, member)
  for index = 0, member[3] - 1 do
    redis.call('HDEL', hash, member[1] .. ':' .. index)
  end
  member[3] = 0
end

-- Call it last. Drops the members that are no longer needed, and the oldest beyond the bound.
local function save_members()
  for hash, members in pairs(members_of) do
    local kept, needed_until = {}, now + 1
    for i, member in ipairs(members) do
      local field = member[1]
      if member[2] > now and #members - i < MOST_MEMBERS then
        kept[#kept + 1] = member
        needed_until = math.max(needed_until, member[2])
      else
        drop_pieces(hash, member)
        redis.call('HDEL', hash, field, field .. ':token', field .. ':lapse')
      end
    end
    redis.call('HSET', hash, 'members', cmsgpack.pack(kept))
    -- Never shortened, since the hash may also have the pieces of the fold's own entry.
    local life = string.format('%.0f', needed_until - now)
    redis.call('PEXPIRE', hash, life, 'NX')
    redis.call('PEXPIRE', hash, life, 'GT')
  end
end

local function holder_of(hash, field)
  local held = redis.call('HMGET', hash, field .. ':token', field .. ':lapse')
  return held[1] and tonumber(held[2]) > now and held[1]
end

local function hold(hash, field, token, life)
  redis.call('HSET', hash, field .. ':token', token, field .. ':lapse', string.format('%.0f', now + life))
  touch(hash, field, life)
end

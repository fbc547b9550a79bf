-- Takes or keeps the right to follow an origin, and stores how far its holder has got.
-- KEYS: the origin's hash. ARGV: the replica's ID, how long it holds the right in ms, and its progress if that is new.
-- Returns the stored progress to the holder, and nil to any other replica.
primary_id()
local now = read_clock()
local holder, held_until, progress = unpack(redis.call('HMGET', KEYS[1], 'holder', 'until', 'progress'))
if holder and holder ~= ARGV[1] and now <= tonumber(held_until) then
  return false
end
if ARGV[3] ~= '' and holder == ARGV[1] then
  progress = ARGV[3]
end
redis.call('HSET', KEYS[1], 'holder', ARGV[1], 'until', string.format('%.0f', now + ARGV[2]), 'progress', progress or '')
return progress or ''

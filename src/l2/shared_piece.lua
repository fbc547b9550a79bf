-- KEYS: a hash. ARGV: the token, the piece's index, its bytes, their life in ms, the entry's field.
local hash, index, field = KEYS[1], tonumber(ARGV[2]), ARGV[5]
if holder_of(hash, field) ~= ARGV[1] then
  return 0
end
local member = touch(hash, field, tonumber(ARGV[4]))
if index == 0 then
  drop_pieces(hash, member)
end
redis.call('HSET', hash, field .. ':' .. index, ARGV[3])
member[3] = math.max(member[3], index + 1)
save_members()
return 1

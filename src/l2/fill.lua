-- KEYS: n entries, then their n fill tokens. ARGV: the token, then n pairs of an entry and its life in ms.
-- An empty entry only gives the token up.
local count, held = #KEYS / 2, {}
local tokens = redis.call('MGET', unpack(KEYS, count + 1))
for i = 1, count do
  if tokens[i] == ARGV[1] then
    held[#held + 1] = KEYS[count + i]
    if ARGV[2 * i] ~= '' then
      redis.call('SET', KEYS[i], ARGV[2 * i], 'PX', ARGV[2 * i + 1])
    end
  end
end
if #held > 0 then
  redis.call('UNLINK', unpack(held))
end

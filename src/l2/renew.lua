-- KEYS: fill tokens. ARGV: the token, and its life in ms.
for i, holder in ipairs(redis.call('MGET', unpack(KEYS))) do
  if holder == ARGV[1] then
    redis.call('PEXPIRE', KEYS[i], ARGV[2])
  end
end

-- KEYS: a fill token, and the hash of pieces. ARGV: the token, the piece's index, its bytes, their life in ms.
if redis.call('GET', KEYS[1]) ~= ARGV[1] then
  return 0
end
-- Other spellings may have their entries in the hash.
if ARGV[2] == '0' and not redis.call('HGET', KEYS[2], 'members') then
  redis.call('UNLINK', KEYS[2])
end
redis.call('HSET', KEYS[2], ARGV[2], ARGV[3])
redis.call('PEXPIRE', KEYS[2], ARGV[4], 'NX')
redis.call('PEXPIRE', KEYS[2], ARGV[4], 'GT')
return 1

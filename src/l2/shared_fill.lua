-- KEYS: n hashes. ARGV: the token, then n triples of a field, an entry and its life in ms.
-- An empty entry only gives the token up.
for i, hash in ipairs(KEYS) do
  local field, entry, life = ARGV[3 * i - 1], ARGV[3 * i], tonumber(ARGV[3 * i + 1])
  if holder_of(hash, field) == ARGV[1] then
    redis.call('HDEL', hash, field .. ':token', field .. ':lapse')
    if entry ~= '' then
      redis.call('HSET', hash, field, entry)
      touch(hash, field, life)
    end
  end
end
save_members()

-- KEYS: n hashes. ARGV: the token, its life in ms, then n fields.
for i, hash in ipairs(KEYS) do
  if holder_of(hash, ARGV[2 + i]) == ARGV[1] then
    hold(hash, ARGV[2 + i], ARGV[1], tonumber(ARGV[2]))
  end
end
save_members()

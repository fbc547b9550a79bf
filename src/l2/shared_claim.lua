-- As claim.lua. KEYS: n hashes. ARGV: the same five, then n pairs of a field and the header last seen.
local signature, life, header_length = ARGV[1], tonumber(ARGV[3]), tonumber(ARGV[4])
if now > tonumber(ARGV[5]) then
  return redis.error_reply('LATE the caller has stopped waiting')
end
local claimant = signature .. ARGV[2]
local token, claims = claimant .. exact_time, {}
for i, hash in ipairs(KEYS) do
  local field = ARGV[4 + 2 * i]
  local holder = holder_of(hash, field)
  if string.sub(redis.call('HGET', hash, field) or '', 1, header_length) ~= ARGV[5 + 2 * i] then
    claims[i] = 1
  elseif holder and string.sub(holder, 1, #signature) == signature and string.sub(holder, 1, #claimant) ~= claimant then
    claims[i] = holder
  else
    claims[i] = 0
    hold(hash, field, token, life)
  end
end
save_members()
return {token, claims}

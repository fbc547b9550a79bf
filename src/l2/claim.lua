-- KEYS: n entries, then their n fill tokens.
-- ARGV: the signature, the claimant (the signature and a random text), the token's life in ms, the header's length,
-- then the n headers last seen.
-- Returns the token, and for each key 0 (won), 1 (the entry has changed) or its holder's token.
local count, signature, claimant, life, header_length = #KEYS / 2, ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])
-- A cluster client may send this twice. The time keeps a late run from reviving a token that was voided.
local token = claimant .. table.concat(redis.call('TIME'), '.') .. ';'

local entries, claims = redis.call('MGET', unpack(KEYS, 1, count)), {}
for i = 1, count do
  if string.sub(entries[i] or '', 1, header_length) ~= ARGV[4 + i] then
    claims[i] = 1
  else
    claims[i] = 0
    local holder = redis.call('SET', KEYS[count + i], token, 'NX', 'GET', 'PX', life)
    if holder and string.sub(holder, 1, #signature) == signature and string.sub(holder, 1, #claimant) ~= claimant then
      claims[i] = holder
    elseif holder then
      -- What that holder would fill is of no use under this signature.
      redis.call('SET', KEYS[count + i], token, 'PX', life)
    end
  end
end
return {token, claims}

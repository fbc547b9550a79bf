-- KEYS: n entries, then their n fill tokens.
-- ARGV: the signature, a random text, the token's life in ms, the header's length, the time in ms at which the
-- caller stops waiting, then the n headers last seen.
-- Returns the token, and for each key 0 (won), 1 (the entry has changed) or its holder's token.
local count, signature, life, header_length = #KEYS / 2, ARGV[1], ARGV[3], tonumber(ARGV[4])
local now, exact_time = read_clock()
-- As after a stall. Nobody would use these tokens, and later loads would wait for them to lapse.
if now > tonumber(ARGV[5]) then
  return redis.error_reply('LATE the caller has stopped waiting')
end
-- A fixed moment, since the stall may also come in the middle of this script.
local lapses_at = string.format('%.0f', now + life)
local claimant = signature .. ARGV[2]
-- A cluster client may send this twice. The time keeps a late run from reviving a token that was voided.
local token = claimant .. exact_time

local entries, claims = redis.call('MGET', unpack(KEYS, 1, count)), {}
for i = 1, count do
  if string.sub(entries[i] or '', 1, header_length) ~= ARGV[5 + i] then
    claims[i] = 1
  else
    claims[i] = 0
    local holder = redis.call('SET', KEYS[count + i], token, 'NX', 'GET', 'PXAT', lapses_at)
    if holder and string.sub(holder, 1, #signature) == signature and string.sub(holder, 1, #claimant) ~= claimant then
      claims[i] = holder
    elseif holder then
      -- What that holder would fill is of no use under this signature.
      redis.call('SET', KEYS[count + i], token, 'PXAT', lapses_at)
    end
  end
end
return {token, claims}

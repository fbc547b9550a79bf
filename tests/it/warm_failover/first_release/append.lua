-- ARGV, from 2: the channel to wake, the version of the rules that the caller applied, then log entries.
-- Returns the epoch, the last entry's number, the rules' version and, where the caller's is outdated, their texts.
local log = open_log()

local version = next(log.rules) and log.epoch .. '/' .. log.rules_count or ''
if version ~= ARGV[3] then
  local texts = {}
  for digest in pairs(log.rules) do
    texts[#texts + 1] = redis.call('HGET', control, 'r:' .. digest)
  end
  return {log.epoch, 0, version, texts}
end

for i = 4, #ARGV do
  local entry = ARGV[i]
  log.tail = log.tail + 1
  redis.call('HSET', control, 'l:' .. log.tail % RING, entry, 'tail', log.tail)
  if string.sub(entry, 1, 1) == 'n' then
    local stamps = unpacked(redis.call('HGET', control, 'stamps'))
    for at = 2, #entry, 8 do
      stamps[string.sub(entry, at, at + 7)] = log.tail
    end
    redis.call('HSET', control, 'stamps', cmsgpack.pack(stamps))
  end
end
redis.pcall('PUBLISH', ARGV[2], '')
return {log.epoch, log.tail, version, {}}

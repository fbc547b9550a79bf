-- KEYS: the control key, then entries. ARGV: the gateway's epoch and cursor, then any fields.
-- Deletes come before their log entry, so a replica that has the entry has the deletes.
local log = redis.call('HMGET', KEYS[1], 'epoch', 'tail')
if log[1] ~= ARGV[1] or tonumber(log[2]) < tonumber(ARGV[2]) then
  return false
end
return read_values(2, 3)

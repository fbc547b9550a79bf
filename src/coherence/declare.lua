-- Publishes a set of declarations, and invalidates the namespaces for which it asks more than the others, as one step.
-- ARGV, from 2: the channel to wake, the version of the others, the set's digest, its text, then log entries.
-- Returns as `append.lua` does.
local log = open_log()
if rules_version(log) ~= ARGV[3] then
  return false
end
local digest = ARGV[4]
if not log.rules[digest] then
  log.rules_count = log.rules_count + 1
  log.rules[digest] = {log.rules_count, now}
  redis.call('HSET', control, 'r:' .. digest, ARGV[5])
  store_rules(log)
  -- While the log is empty and has no parent, no invalidation can have fallen short.
  if log.tail > 0 or redis.call('HGET', control, 'parents') then
    append_entries(log, 6)
  end
  redis.pcall('PUBLISH', ARGV[2], '')
end
return {log.epoch, log.tail}

-- ARGV, from 2: the channel to wake, the version of the declarations that the caller applied, then log entries.
-- Returns the epoch and the last entry's number, or nothing where that version is outdated.
local log = open_log()
if rules_version(log) ~= ARGV[3] then
  return false
end
append_entries(log, 4)
redis.pcall('PUBLISH', ARGV[2], '')
return {log.epoch, log.tail}

-- Begins a new epoch, unless another replica already has.
-- ARGV, from 2: the epoch to end, and Sentinel's config-epoch.
local log = open_log()
if log.epoch == ARGV[2] then
  begin_epoch(log, log.node)
  redis.call('HSET', control, 'config_epoch', ARGV[3])
end

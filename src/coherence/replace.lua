-- Begins a new epoch, unless another replica already has.
-- ARGV, from 2: the epoch to end, and Sentinel's config-epoch.
if open_log().epoch == ARGV[2] then
  redis.call('UNLINK', control)
  open_log()
  redis.call('HSET', control, 'config_epoch', ARGV[3])
end

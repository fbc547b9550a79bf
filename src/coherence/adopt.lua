-- Publishes what an epoch adopts, for replicas that cannot work it out. Each replica's version is right, so the first stays.
-- ARGV, from 2: the epoch, and the text.
if open_log().epoch == ARGV[2] and not redis.call('HGET', control, 'has_adopted') then
  redis.call('HSET', control, 'adopted', ARGV[3], 'has_adopted', 1)
end

-- KEYS: entries. A cluster's nodes fail over one by one and have their own clocks, so each tells its ID and time.
local now = read_clock()
return {primary_id(), redis.call('MGET', unpack(KEYS)), now}

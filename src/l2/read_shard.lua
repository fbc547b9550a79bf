-- KEYS: entries. A cluster's nodes fail over one by one and have their own clocks, so each tells its ID and time.
local time = redis.call('TIME')
return {primary_id(), redis.call('MGET', unpack(KEYS)), time[1] * 1000 + math.floor(time[2] / 1000)}

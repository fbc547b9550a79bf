-- Put before every script.

-- This node's replication ID. It changes whenever the node may have gone back in time: at a restart or a promotion.
local function primary_id()
  local info = redis.call('INFO', 'replication')
  if not string.find(info, 'role:master', 1, true) then
    error({err = 'READONLY this node is not a primary'})
  end
  return string.match(info, 'master_replid:(%x+)')
end

-- This node's clock in ms, and a text that tells the microsecond too.
local function read_clock()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000), time[1] .. '.' .. time[2]
end

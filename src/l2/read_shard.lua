-- KEYS: entries. ARGV: any fields.
-- A cluster's nodes fail over one by one and have their own clocks, so each tells its ID and time.
local now = read_clock()
return {primary_id(), read_values(1, 1), now}

-- ARGV, from 2: the replica's ID, and the channel to wake.
local log = open_log()
local members = unpacked(log.members)
members[ARGV[2]] = nil
store_members(log, members, ARGV[3])

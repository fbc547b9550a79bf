-- Returns the version of the declarations, and the text of each set.
local log = open_log()
local texts = {}
for digest in pairs(log.rules) do
  if digest ~= GUARD then
    texts[#texts + 1] = redis.call('HGET', control, 'r:' .. digest)
  end
end
return {rules_version(log), texts}

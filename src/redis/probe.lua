-- KEYS: a key of the node to ask. ARGV: commands, with spaces between their words.
-- Runs none of them, and returns those that this user may not run.
primary_id()
local denied = {}
for _, command in ipairs(ARGV) do
  local words = {}
  for word in string.gmatch(command, '%S+') do
    words[#words + 1] = word
  end
  -- It raises an error for a command that the server has renamed.
  local known, allowed = pcall(redis.acl_check_cmd, unpack(words))
  if not (known and allowed) then
    denied[#denied + 1] = command
  end
end
return denied

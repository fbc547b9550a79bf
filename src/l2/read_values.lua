-- The entries in KEYS from `first_key` on. If ARGV has fields from `first_field` on, those keys are hashes.
local function read_values(first_key, first_field)
  if not ARGV[first_field] then
    return redis.call('MGET', unpack(KEYS, first_key))
  end
  local values = {}
  for i = 0, #KEYS - first_key do
    values[i + 1] = redis.call('HGET', KEYS[first_key + i], ARGV[first_field + i])
  end
  return values
end

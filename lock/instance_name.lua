-- instance_name.lua writes a Client's instance-name key. It never shortens the key's TTL, so a late
-- copy of the command does no harm.
-- KEYS  1 the instance-name key
-- ARGV  1 the Client's Options.Instance; 2 the TTL in ms
-- Reply 1

local KEY, instance, ttlMs = KEYS[1], ARGV[1], ARGV[2]
if redis.call('PTTL', KEY) < tonumber(ttlMs) then redis.call('SET', KEY, instance, 'PX', ttlMs) end
return 1

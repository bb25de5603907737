-- unlock.lua: frees the polled lock, if the caller still has it.
-- KEYS  1 the lock
-- ARGV  1 the caller's token
-- Reply 1 if it was freed, else 0

local holder = redis.call('GET', KEYS[1])
return holder == ARGV[1] and redis.call('DEL', KEYS[1]) or 0

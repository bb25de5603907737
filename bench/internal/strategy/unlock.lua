-- unlock.lua releases the polled lock, if the caller still holds it. It uses no helper files.
--
-- KEYS[1]  the lock
-- ARGV[1]  the caller's token
-- Reply    1 if the lock was released, otherwise 0

local lock = KEYS[1]
local token = ARGV[1]

if redis.call('GET', lock) ~= token then
  return 0
end
return redis.call('DEL', lock)

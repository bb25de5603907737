-- renew.lua: extends load locks. It never recreates one.
-- KEYS  the locks
-- ARGV  1 the lease in ms, then each lock's token
-- Reply for each lock: 1, or 0 if the grant is gone

local replies = {}
for i, key in ipairs(KEYS) do
  local _, _, _, token = readLock(key)
  replies[i] = token == ARGV[i + 1] and redis.call('PEXPIRE', key, ARGV[1]) or 0
end
return replies

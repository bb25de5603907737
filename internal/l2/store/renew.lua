-- renew.lua: extends load locks. It never recreates one.
-- KEYS  for each key: its entry (to reach that server), its lock
-- ARGV  1 the lease in ms, then each lock's token
-- Reply for each lock: 1, or 0 if the grant is gone

local replies = {}
for i = 1, #KEYS / 2 do
  local key = KEYS[2 * i]
  local _, _, _, token = readLock(key)
  replies[i] = token == ARGV[i + 1] and redis.call('PEXPIRE', key, ARGV[1]) or writeRefusal(key) or 0
end
return replies

-- renew.lua: extends the leases of load locks. It never recreates a lock.
-- KEYS  for each key: its entry (which routes the command to its server), its lock
-- ARGV  1 the lease in ms, then each lease's token
-- Reply for each lock: 1, 0 if the lease is lost, or an error if the server is not a primary

local LEASE_MS = ARGV[1]

--include redisx/primary.lua for writeRefusal
--include lock.lua for readLock

local replies = {}
for i = 1, #KEYS / 2 do
  local lockKey, ownToken = KEYS[2 * i], ARGV[1 + i]
  local _, _, _, token = readLock(lockKey)
  if token == ownToken then
    replies[i] = redis.call('PEXPIRE', lockKey, LEASE_MS)
  else
    replies[i] = writeRefusal(lockKey) or 0
  end
end
return replies

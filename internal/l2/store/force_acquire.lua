-- force_acquire.lua: the first half of a Set, before replace.lua. It takes each load lock from
-- whoever holds it, and leaves the entry to be read meanwhile. The command carries no value, so if
-- it arrives late, it only keeps one load from storing its result.
-- KEYS  for each key: its entry (which routes the command to its server), its lock
-- ARGV  1 the lease in ms, 2 the instance's name in hex, 3 a nonce
-- Reply for each key: {ACQUIRED, token}, or an error; then Redis's time, "<seconds> <microseconds>"

local LEASE_MS, INSTANCE, NONCE = ARGV[1], ARGV[2], ARGV[3]
local ACQUIRED = 1 -- See Status in reply.go.

--include lua/clock.lua for TIME, NOW_MICROS
--include lock.lua for readLock, writeLock, ownerOf, owns, newToken

local replies = {}
for i = 1, #KEYS / 2 do
  local lockKey = KEYS[2 * i]
  local flag, _, noWriteSince, token = readLock(lockKey)
  local heldBySet = token ~= '' and noWriteSince > 0
  if not heldBySet then noWriteSince = NOW_MICROS end

  local owner = ownerOf(NONCE, i, INSTANCE)
  if not owns(owner, token) then token = newToken(owner, TIME) end -- A retry keeps its token.
  redis.call('DEL', lockKey) -- After a DEL, a server at maxmemory accepts the script's writes.
  replies[i] = writeLock(lockKey, flag, 0, noWriteSince, token, LEASE_MS) or {ACQUIRED, token}
end
replies[#replies + 1] = TIME[1] .. ' ' .. TIME[2]
return replies

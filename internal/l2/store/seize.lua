-- seize.lua: the first half of a Set. Takes load locks from whoever has them, and leaves the entries
-- to be read meanwhile. It carries no value, so a late copy only costs a load its store.
-- KEYS  for each key: its entry (to reach that server), its lock
-- ARGV  1 the lease in ms, 2 the instance, 3 a nonce
-- Reply for each key: {1, token}, or an error; then "<Redis's time: seconds> <microseconds>"

local time = redis.call('TIME')
local replies = {}
for i = 1, #KEYS / 2 do
  local lock, owner = KEYS[2 * i], ownerOf(ARGV[3], i, ARGV[2])
  local flag, _, since, token = readLock(lock)
  if token == '' or since == 0 then since = time[1] * 1000000 + time[2] end
  if not owns(owner, token) then token = newToken(owner, time) end
  redis.call('DEL', lock) -- which also lifts maxmemory for this script
  replies[i] = writeLock(lock, flag, 0, since, token, ARGV[1]) or {1, token}
end
replies[#replies + 1] = time[1] .. ' ' .. time[2]
return replies

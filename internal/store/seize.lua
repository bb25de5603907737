-- seize.lua: the first half of a Set. Removes entries and takes their load locks from whoever
-- has them. It carries no value, so a late copy is only a delete.
-- KEYS  for each key: its entry, its lock
-- ARGV  1 the lease in ms, 2 the instance, 3 a nonce
-- Reply for each key: {1, token}, or an error; then "<Redis's time: seconds> <microseconds>"

local time = redis.call('TIME')
local replies = {}
for i = 1, #KEYS / 2 do
  local lock, owner = KEYS[2 * i], ownerOf(ARGV[3], i)
  local flag, _, _, token = readLock(lock)
  if not owns(owner, token) then token = newToken(owner, time, ARGV[2]) end
  redis.call('DEL', KEYS[2 * i - 1], lock)
  replies[i] = writeLock(lock, flag, 0, 0, token, ARGV[1]) or {1, token}
end
replies[#replies + 1] = time[1] .. ' ' .. time[2]
return replies

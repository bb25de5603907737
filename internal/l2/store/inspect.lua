-- inspect.lua: reads an entry and its load lock, and changes neither.
-- KEYS  1 the entry, 2 its lock
-- ARGV  1 the room (room.lua)
-- Reply {the string or '', its PTTL, the lock's token or '', its PTTL, failures, Redis's time in microseconds},
--       or minus the size of a string that does not fit

local stored = readWithinRoom({KEYS[1]})[1]
if type(stored) == 'number' then return stored end
local _, failures, _, token = readLock(KEYS[2])
local time = redis.call('TIME')
return writeRefusal(KEYS[2]) or
  {stored or '', redis.call('PTTL', KEYS[1]), token, redis.call('PTTL', KEYS[2]), failures, time[1] * 1000000 + time[2]}

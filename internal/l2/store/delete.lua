-- delete.lua: removes entries, revokes their load locks, and leaves write markers. The log record
-- that follows wakes the waiters.
-- KEYS  for each key: its entry, its lock, its write marker
-- ARGV  for each key: how long its marker lasts, in ms
-- Reply 1 for each key

--include lua/clock.lua for NOW_MICROS, int
--include marker.lua for markWritten

local replies = {}
for i = 1, #ARGV do
  redis.call('DEL', KEYS[3 * i - 2], KEYS[3 * i - 1])
  markWritten(KEYS[3 * i], ARGV[i])
  replies[i] = 1
end
return replies

-- mark.lua: writes the write markers of some keys again, for a writer that has just learned that
-- they must last longer.
-- KEYS  for each key: its entry (which routes the command to its server), its lock, its marker
-- ARGV  for each key: how long its marker lasts, in ms
-- Reply 1 for each key

--include lua/clock.lua for NOW_MICROS, int
--include marker.lua for markWritten

local replies = {}
for i = 1, #ARGV do
  markWritten(KEYS[3 * i], ARGV[i])
  replies[i] = 1
end
return replies

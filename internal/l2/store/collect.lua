-- collect.lua: reads what finish.lua has left for the waiters of some grants.
-- KEYS  for each grant: its entry (to reach that server), its hand-off
-- ARGV  1 the room (room.lua)
-- Reply for each: an entry, minus its size (no room), '' (its load had nothing to give), or 0 (nothing is there)

local handoffs = {}
for i = 1, #KEYS / 2 do handoffs[i] = KEYS[2 * i] end
local replies = readWithinRoom(handoffs)
for i = 1, #handoffs do replies[i] = replies[i] or 0 end
return replies

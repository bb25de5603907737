-- read_handoff.lua: reads the handoffs that finish.lua has left for the waiters of some leases.
-- KEYS  for each lease: its entry (which routes the command to its server), its handoff
-- ARGV  1 the reply budget
-- Reply for each lease: an entry, minus its size if it is over the budget, '' if the load had
--       nothing to give, or 0 if there is no handoff

local BUDGET = tonumber(ARGV[1])

--include budget.lua for readWithinBudget

local handoffKeys = {}
for i = 1, #KEYS / 2 do handoffKeys[i] = KEYS[2 * i] end
local replies = readWithinBudget(handoffKeys, BUDGET)
for i = 1, #handoffKeys do replies[i] = replies[i] or 0 end
return replies

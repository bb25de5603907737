-- inspect.lua: reads an entry and its load lock, and changes neither.
-- KEYS  1 the entry, 2 its lock
-- ARGV  1 the reply budget
-- Reply {the entry's string or '', its PTTL, the lock's token or '', its PTTL, failures, Redis's
--       time in microseconds}, or minus the string's size if it is over the budget

local ENTRY, LOCK = KEYS[1], KEYS[2]
local BUDGET = tonumber(ARGV[1])

--include lua/clock.lua for NOW_MICROS
--include redisx/primary.lua for writeRefusal
--include budget.lua for readWithinBudget
--include lock.lua for readLock

local stored = readWithinBudget({ENTRY}, BUDGET)[1]
if type(stored) == 'number' then return stored end

local _, failures, _, token = readLock(LOCK)
local snapshot = {stored or '', redis.call('PTTL', ENTRY), token, redis.call('PTTL', LOCK), failures, NOW_MICROS}
return writeRefusal(LOCK) or snapshot

-- clock.lua: reads Redis's clock once for the whole script, and formats whole numbers.

local TIME = redis.call('TIME') -- The reply is {seconds, microseconds}.
local NOW_MICROS = TIME[1] * 1000000 + TIME[2]
local NOW_MS = math.floor(NOW_MICROS / 1000)

-- int formats a whole number. Lua itself would write a large one with an exponent.
local function int(n) return string.format('%.0f', n) end

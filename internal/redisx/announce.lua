-- announce.lua: wraps a script that publishes. Some servers let a script publish only to its own
-- slot's channels, and then the client does it.
-- Reply the script's own, or {'corral:unsent', the script's own, channel, message, channel, ...}

local unsent

-- Returns how many subscribers were told.
local function announce(channel, message)
  local told = redis.pcall('PUBLISH', channel, message)
  if type(told) == 'number' then return told end
  unsent = unsent or {'corral:unsent', 0}
  unsent[#unsent + 1] = channel
  unsent[#unsent + 1] = message
  return 0
end

local function script()
--[[ the script ]]
end

local reply = script()
if not unsent then return reply end
unsent[2] = reply
return unsent

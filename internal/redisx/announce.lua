-- announce.lua: wraps a script that publishes, and gives it the function announce. Some servers let
-- a script publish only to the channels of its own slot. The messages that they refuse are added to
-- the reply, and the client publishes them (publishUnsent in script.go).
-- KEYS, ARGV  the wrapped script's
-- Reply       the wrapped script's reply, or if any message was refused:
--             {'corral:unsent', that reply, channel, message, channel, message, ...}

local unsent

-- announce publishes a message, and returns how many subscribers got it, or 0 if it was refused.
local function announce(channel, message)
  local receivers = redis.pcall('PUBLISH', channel, message)
  if type(receivers) == 'number' then
    return receivers
  end
  unsent = unsent or {'corral:unsent', 0} -- The script's reply will replace the 0.
  unsent[#unsent + 1] = channel
  unsent[#unsent + 1] = message
  return 0
end

-- NewPublishingScript puts the wrapped script in the body of this function.
local function script()
--[[ the script ]]
end

local reply = script()
if not unsent then
  return reply
end
unsent[2] = reply
return unsent

-- publish.lua: publishes a message in the way that the library's writes do.
-- Uses  announce from package redisx
-- KEYS  1 a scratch key, which only routes the script
-- ARGV  1 channel, 2 message
-- Reply how many subscribers received the message

local channel, message = ARGV[1], ARGV[2]
return announce(channel, message)

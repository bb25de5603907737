-- publish.lua: publishes as a write does.
-- KEYS  1 a scratch key, which only routes the script
-- ARGV  1 channel, 2 message
-- Reply how many subscribers were told

return announce(ARGV[1], ARGV[2])

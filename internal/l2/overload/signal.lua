-- signal.lua: publishes an overload signal, unless one of its kind has just been published.
-- Uses  announce from package redisx
-- KEYS  1 a key that exists for a short time after each signal
-- ARGV  1 that time in ms, 2 channel, 3 message
-- Reply 1 if the signal was published, and else 0

local RECENT = KEYS[1]
local intervalMs, channel, message = ARGV[1], ARGV[2], ARGV[3]

if redis.call('PTTL', RECENT) > 0 then return 0 end

-- A server at maxmemory lets a script add data only if the script has already written.
redis.call('DEL', RECENT)
redis.call('SET', RECENT, '1', 'PX', intervalMs)
announce(channel, message)
return 1

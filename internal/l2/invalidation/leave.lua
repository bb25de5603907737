-- leave.lua: publishes the held records of an instance that is closing, and ends its read lease so
-- that no write waits for it.
-- KEYS  1 the log
-- ARGV  as named below
-- Reply 1

local CHANNEL, CACHE = ARGV[1], ARGV[2]
local READER = ARGV[3] -- the caller's name as a Strict reader, or ''
local FLUSH_SEQ = tonumber(ARGV[4]) -- the caller's last held record, or 0

--include log.lua for openLog, LOG
--include pace.lua for flushHeld
--include leases.lua for pruneReaders

local log = openLog()
flushHeld(log, FLUSH_SEQ)
if READER ~= '' then
  redis.call('HDEL', LOG, 'l' .. READER)
  pruneReaders(log)
  announce(CHANNEL, CACHE .. ' a')
end
return 1

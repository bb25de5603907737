-- leave.lua: ends a Strict reader's lease, so that no write waits for it.
-- KEYS  1 the ledger
-- ARGV  1 channel, 2 cache name, 3 the reader's name
-- Reply 1

local log = open()
redis.call('HDEL', LEDGER, 'l' .. ARGV[3])
liveReaders(log, math.floor(micros() / 1000))
announce(ARGV[1], ARGV[2] .. ' a')
return 1

-- leave.lua: publishes what is held of a closing instance's records, and ends its read lease, so that no write waits for it.
-- KEYS  1 the ledger
-- ARGV  1 channel, 2 cache name, 3 the reader's name ('': not Strict), 4 the number of its last record that was held
-- Reply 1

local log = open()
flush(log, tonumber(ARGV[4]))
if ARGV[3] ~= '' then
  redis.call('HDEL', LEDGER, 'l' .. ARGV[3])
  liveReaders(log, math.floor(micros() / 1000))
  announce(ARGV[1], ARGV[2] .. ' a')
end
return 1

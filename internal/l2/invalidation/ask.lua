-- ask.lua: returns the records past the caller's cursor, keeps up its read lease, and publishes
-- held records that are due.
-- KEYS  1 the ledger
-- ARGV  1 channel, 2 cache name, 3 a nonce, 4 the caller's epoch (0: none yet), 5 its cursor,
--       6 its witness (witness.lua), 7 its reader name ('': not Strict), 8 its lease in ms (0: it only acknowledges),
--       9 the number of a record that is to be published now (0: none), 10 '1' if the caller can wait for hints,
--       11 its summary of leases (leases.lua), 12 its spelling of keys (spellings.lua),
--       13 '1' if its cache is being read, 14 '1' on Cluster, then the rules by which it follows a database
-- Reply {epoch, head, stamp, told, age, leases, {record, ...}}: the records end before the head if there are many;
--       those up to told have been published; age is that of the rules' oldest voucher, in microseconds;
--       leases is their summary
--       {epoch, head, stamp, told, age, leases, 0}: the records are left to the hints, as a large fleet's would be many
--       {epoch, head, stamp, told, age, leases}: the cursor is of no use (first question, gap or new epoch)
--       {epoch, head, stamp, told, age, leases, 'unmarked'}: the same, and no tag has been deleted in this epoch
--       {epoch, head, stamp, told, age, leases, 'formless'}: the same, and some have, but none of a canonical form

local epoch, cursor, reader = tonumber(ARGV[4]), tonumber(ARGV[5]), ARGV[7]
local log = open()

local lostAny, seen = rolledBack(log, ARGV[6])
coverLostLeases(log, ARGV[11], lostAny, ARGV[14] == '1')
-- An instance that could not reach the ledger may have loaded while its spelling was not listed,
-- and so the writes of another spelling may have missed its entries.
local anyOther, wasListed = false, true
if ARGV[13] == '1' or not isSoleSpelling(log, ARGV[12]) then -- so that a resting cache writes nothing
  anyOther, wasListed = noteSpelling(log, ARGV[12])
end
if lostAny or anyOther and not wasListed and log.epoch == epoch then newEpoch(log, seen) end
local follows = log.epoch == epoch and cursor + 1 >= log.tail

local function anyOtherAt(acked, now)
  for other in string.gmatch(log.readers, '%S+') do
    local expiry, theirs = lease(other)
    if other ~= reader and expiry > now and theirs <= acked then return true end
  end
  return false
end

if reader ~= '' then
  local now = math.floor(micros() / 1000)
  local expiry, acked = lease(reader)
  local newAcked = log.epoch == epoch and math.max(acked, cursor) or acked
  grant(log, reader, now, tonumber(ARGV[8]), newAcked)
  local joins = expiry <= now and ARGV[8] ~= '0' -- the hint makes writers that know of no lease ask
  if joins or newAcked > acked and not anyOtherAt(acked, now) then
    announce(ARGV[1], ARGV[2] .. ' a')
  end
end

local told = flush(log, tonumber(ARGV[9]))
local age, now = 0, ARGV[15] and micros()
for i = 15, #ARGV do age = math.max(age, now - vouchedAt(ARGV[i], now)) end
local leases = summarize(log)
if not follows then
  local f = redis.call('HMGET', LEDGER, 'marked', 'forms')
  local tagLog = f[1] == '0' and 'unmarked' or f[2] ~= int(log.epoch) and 'formless' or nil
  return {log.epoch, log.head, log.stamp, told, age, leases, tagLog}
end
if ARGV[10] == '1' and log.pace ~= '' then return {log.epoch, log.head, log.stamp, told, age, leases, 0} end
return {log.epoch, log.head, log.stamp, told, age, leases, page('r', cursor + 1, log.head)}

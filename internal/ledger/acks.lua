-- acks.lua: tells a writer which Strict readers it must still wait for.
-- KEYS  1 the ledger
-- ARGV  1 the number of the writer's record, then the readers' names
-- Reply for each reader, 1 if it holds a lease and has not acknowledged that record, else 0

open()
local behind = {}
for i = 2, #ARGV do
  local expiry, acked = lease(ARGV[i])
  behind[i - 1] = expiry > 0 and acked < tonumber(ARGV[1]) and 1 or 0
end
return behind

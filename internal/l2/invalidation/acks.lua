-- acks.lua: tells a writer which Strict readers it must still wait for.
-- KEYS  1 the ledger
-- ARGV  1 the number of the writer's record, 2 the summary of leases at that record (leases.lua),
--       then the readers' names
-- Reply for each reader, 1 if it holds a lease and has not acknowledged that record, else 0;
--       {} if leases have been lost since, so that a missing one says nothing of its reader

local origin, renewed = readLeases(open())
local knownOrigin, knownRenewed = readSummary(ARGV[2])
if origin ~= knownOrigin or renewed < knownRenewed then return {} end

local behind = {}
for i = 3, #ARGV do
  local expiry, acked = lease(ARGV[i])
  behind[i - 2] = expiry > 0 and acked < tonumber(ARGV[1]) and 1 or 0
end
return behind

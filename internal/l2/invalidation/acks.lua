-- acks.lua: returns the Strict readers that a writer must still wait for.
-- KEYS  1 the log
-- ARGV  as named below, then the readers' names
-- Reply for each reader, 1 if it has a lease and has not acknowledged the record, or else 0;
--       or {} if leases were lost since the write, so a missing lease says nothing of its reader

local RECORD_SEQ = tonumber(ARGV[1]) -- the writer's record
local LEASE_SUMMARY = ARGV[2] -- the summary that came with that record (leases.lua)
local FIRST_READER = 3 -- index in ARGV

--include log.lua for openLog
--include leases.lua for parsePair, parseSummary, readLease

local origin, renewed = parsePair(openLog().leases)
local originAtWrite, renewedAtWrite = parseSummary(LEASE_SUMMARY)
if origin ~= originAtWrite or renewed < renewedAtWrite then return {} end

local behind = {}
for i = FIRST_READER, #ARGV do
  local expiry, acked = readLease(ARGV[i])
  behind[#behind + 1] = (expiry > 0 and acked < RECORD_SEQ) and 1 or 0
end
return behind

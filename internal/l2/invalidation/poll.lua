-- poll.lua: returns the records after the caller's offset. It also starts a new epoch after a
-- rollback, renews the caller's read lease, key format and ReplicaLag, and publishes held records
-- that are due.
-- KEYS  1 the log
-- ARGV  as named below, then the rules by which followers invalidate the caller's cache
-- Reply {epoch, head's sequence number, head's ID, sequence number up to which records are
--       published, age of the rules' oldest checkpoint in microseconds, lease summary, the time
--       in microseconds, 1 if the epoch is the cache's first, the fleet's ReplicaLag in ms,
--       records}
--       If the log continues from the caller's offset, records is one of:
--         {record, ...}   one page, which may end before the head
--         0               the fleet is large, so the caller is to wait for notifications
--       If not (a first poll, a gap or a new epoch), it says what the tag log has of this epoch:
--         'no tags'       nothing
--         'no forms'      tag deletes, but none of a canonical form's tag
--         nil             tag deletes of any kind

local CHANNEL, CACHE, NONCE = ARGV[1], ARGV[2], ARGV[3]
local EPOCH = tonumber(ARGV[4]) -- the caller's epoch, or 0 before its first poll
local OFFSET = tonumber(ARGV[5]) -- the caller has applied all records up to this one
local SEEN_RECORDS = ARGV[6] -- the records for the rollback check (rollback.lua)
local READER = ARGV[7] -- the caller's name as a Strict reader, or ''
local LEASE_MS = tonumber(ARGV[8]) -- 0 acknowledges OFFSET without renewing the lease
local FLUSH_SEQ = tonumber(ARGV[9]) -- a held record to publish now, or 0
local CAN_AWAIT_NOTIFICATIONS = ARGV[10] == '1'
local LEASE_SUMMARY = ARGV[11] -- the newest summary that the caller has (leases.lua)
local KEY_FORMAT = ARGV[12] -- the caller's key format (key_formats.lua)
local IS_ACTIVE = ARGV[13] == '1' -- the caller's cache is being read
local ON_CLUSTER = ARGV[14] == '1'
local REPLICA_LAG_MS = tonumber(ARGV[15])
local FIRST_RULE = 16 -- index in ARGV

--include log.lua for openLog, readPage, int, NOW_MICROS, NOW_MS and the constants of the log
--include pace.lua for flushHeld
--include record.lua for recoverLog
--include leases.lua for coverLostLeases, readLease, grantLease, summarizeLeases
--include key_formats.lua for isOnlyKeyFormat, renewKeyFormat
--include replica_lag.lua for listReplicaLag
--include rollback.lua for checkRollback, checkpointTime

-- isSlowestReader reports whether every other live reader has acknowledged more than acked.
local function isSlowestReader(log, acked)
  for other in string.gmatch(log.readers, '%S+') do
    local expiry, otherAcked = readLease(other)
    if other ~= READER and expiry > NOW_MS and otherAcked <= acked then return false end
  end
  return true
end

-- renewOwnLease renews the caller's lease and acknowledges its offset. It publishes a notification
-- if the slowest reader has advanced, to wake the writes that wait. It also publishes one for a new
-- lease, so that writers which know of no lease poll and learn of it.
local function renewOwnLease(log)
  local expiry, oldAcked = readLease(READER)
  local acked = log.epoch == EPOCH and math.max(oldAcked, OFFSET) or oldAcked
  grantLease(log, READER, LEASE_MS, acked)

  local isNewLease = expiry <= NOW_MS and LEASE_MS > 0
  if isNewLease or (acked > oldAcked and isSlowestReader(log, oldAcked)) then
    announce(CHANNEL, CACHE .. ' a')
  end
end

local function describeTagLog(log)
  local fields = redis.call('HMGET', LOG, 'marked', 'forms')
  if fields[1] == '0' then return 'no tags' end
  if fields[2] ~= int(log.epoch) then return 'no forms' end
  return nil
end

local log = openLog()
local rolledBack, seenEpoch = checkRollback(log, SEEN_RECORDS)
coverLostLeases(log, LEASE_SUMMARY, rolledBack, ON_CLUSTER)

-- An instance that could not reach Redis may have loaded entries while its key format was unlisted.
-- Writes in another format have missed those entries, so only a new epoch is safe. An idle cache
-- whose format is the only one listed skips this step, so that its polls write nothing.
local missedWrites = false
if IS_ACTIVE or not isOnlyKeyFormat(log, KEY_FORMAT) then
  local hasOtherFormat, wasListed = renewKeyFormat(log, KEY_FORMAT)
  missedWrites = hasOtherFormat and not wasListed and log.epoch == EPOCH
end
if rolledBack or missedWrites then recoverLog(log, seenEpoch) end
local replicaLag = listReplicaLag(log, REPLICA_LAG_MS)

if READER ~= '' then renewOwnLease(log) end
local published = flushHeld(log, FLUSH_SEQ)

local records, isFirstEpoch = nil, false
local continuesFromOffset = log.epoch == EPOCH and OFFSET + 1 >= log.tail
if not continuesFromOffset then
  records = describeTagLog(log)
  isFirstEpoch = redis.call('HGET', LOG, 'first') == int(log.epoch)
elseif CAN_AWAIT_NOTIFICATIONS and log.pace ~= '' then
  records = 0
else
  records = readPage(RECORDS, OFFSET + 1, log.head)
end

local checkpointAge = 0
for i = FIRST_RULE, #ARGV do
  checkpointAge = math.max(checkpointAge, NOW_MICROS - checkpointTime(ARGV[i]))
end
return {
  log.epoch, log.head, log.headID, published, checkpointAge, summarizeLeases(log),
  NOW_MICROS, isFirstEpoch and 1 or 0, replicaLag, records,
}

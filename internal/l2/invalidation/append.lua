-- append.lua: adds a record to the log, and publishes it or holds it for the next notification.
-- KEYS  1 the log
-- ARGV  as named below
-- Reply {the record, {reader, ms left of its lease, ...}, microseconds until the caller is to flush
--       the record (0: it is published), lease summary, the fleet's ReplicaLag in ms};
--       or 0 if the Clear with CLEAR_TOKEN has already happened.
--       In place of a record of keys, the record is a Clear if another key format may have entries.

local CHANNEL, CACHE, NONCE = ARGV[1], ARGV[2], ARGV[3]
local KIND = ARGV[4] -- k: keys, t: tags, f: tags that include a canonical form's, c: Clear
local IDS = ARGV[5] -- the IDs of the keys or tags
local SEEN_EPOCH = tonumber(ARGV[6]) -- the newest epoch that the caller has seen
local LEASE_SUMMARY = ARGV[7] -- the newest summary that the caller has (leases.lua)
local KEY_FORMAT = ARGV[8] -- the caller's key format (key_formats.lua)
local ALREADY_CLEARED = ARGV[9] == '1' -- this write has already cleared other formats' entries
local ON_CLUSTER = ARGV[10] == '1'
local CLEAR_TOKEN = ARGV[11] -- optional: identifies a Clear that must happen only once

--include log.lua for openLog, weight, int and the constants of the log
--include pace.lua for publishOrHold, which record.lua calls
--include record.lua for appendRecord, startEpoch, recoverLog, trim
--include leases.lua for coverLostLeases, pruneReaders, summarizeLeases
--include key_formats.lua for renewKeyFormat, dropUnusedKeyFormats
--include replica_lag.lua for listedReplicaLag

-- copyToTagLog adds the newest record to the tag log, from which new instances get tombstones.
local function copyToTagLog(log, record)
  local fields = redis.call('HMGET', LOG, 'thead', 'ttail', 'tsize')
  local head = (tonumber(fields[1] or '') or 0) + 1
  local oldTail = tonumber(fields[2] or '') or 1
  local oldSize = tonumber(fields[3] or '') or 0
  local tail, size, dropped = trim(TAG_RECORDS, oldTail, head, oldSize + weight(record), MAX_TAG_LOG_WEIGHT)

  redis.call('HSET', LOG, TAG_RECORDS .. int(head), record,
    'thead', int(head), 'ttail', int(tail), 'tsize', int(size), 'marked', int(log.head))
  if KIND == 'f' then redis.call('HSET', LOG, 'forms', int(log.epoch)) end
  if dropped then
    local droppedSeq = string.match(dropped, '^t %d+ (%d+)')
    redis.call('HSET', LOG, 'floor', droppedSeq or int(log.head))
  end
end

local log = openLog()
if CLEAR_TOKEN then
  if redis.call('HGET', LOG, 'cleared') == CLEAR_TOKEN then return 0 end
  redis.call('HSET', LOG, 'cleared', CLEAR_TOKEN)
end

local rolledBack = log.epoch < SEEN_EPOCH
coverLostLeases(log, LEASE_SUMMARY, rolledBack, ON_CLUSTER)

local kind = KIND == 'f' and 't' or KIND
local hasOtherFormat = kind ~= 't' and renewKeyFormat(log, KEY_FORMAT)
if hasOtherFormat and not ALREADY_CLEARED then kind = 'c' end

local record, flushIn
if kind == 'c' then
  dropUnusedKeyFormats(log)
  record, flushIn = startEpoch(log, SEEN_EPOCH)
else
  if log.isNew or rolledBack then recoverLog(log, SEEN_EPOCH) end
  record, flushIn = appendRecord(log, kind, IDS)
  if kind == 't' then copyToTagLog(log, record) end
end

local replicaLag = listedReplicaLag(log)
return {record, pruneReaders(log), flushIn, summarizeLeases(log), replicaLag}

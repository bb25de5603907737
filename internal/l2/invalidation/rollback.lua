-- rollback.lua: helpers that detect state from before a failover or a restore.
-- Uses log.lua.

-- isRecordLost reports whether a record of the current epoch is gone, or another has its sequence
-- number. A record that was trimmed as too old does not count as lost.
local function isRecordLost(log, seq, id)
  if seq > log.head then return true end
  if seq == log.head then return id ~= log.headID end
  if seq + 1 < log.tail then return false end

  local nextRecord = redis.call('HGET', LOG, RECORDS .. int(seq + 1)) or ''
  local previousID = string.match(nextRecord, '^%S+ %d+ %d+ (%S+)')
  return previousID ~= id
end

-- checkRollback takes "<epoch> <seq> <ID>" for each of several records that the caller has seen.
-- It returns whether the log is new or has lost one of them, and the highest of their epochs.
local function checkRollback(log, seenRecords)
  local rolledBack, seenEpoch = log.isNew, 0
  for epochText, seq, id in string.gmatch(seenRecords, '(%d+) (%d+) (%S+)') do
    local epoch = tonumber(epochText)
    seenEpoch = math.max(seenEpoch, epoch)
    if not rolledBack then
      rolledBack = log.epoch < epoch or (log.epoch == epoch and isRecordLost(log, tonumber(seq), id))
    end
  end
  return rolledBack, seenEpoch
end

-- checkpointTime returns the time of a rule's checkpoint, or 0. A checkpoint from the future was
-- timed by an earlier primary's clock. It is deleted, or it would pass as valid once this clock
-- reached it.
local function checkpointTime(rule)
  local at = tonumber(string.match(redis.call('HGET', LOG, 'v' .. rule) or '', '^%d+') or 0)
  if at <= NOW_MICROS then return at end
  redis.call('HDEL', LOG, 'v' .. rule)
  return 0
end

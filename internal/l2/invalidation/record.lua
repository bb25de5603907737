-- record.lua: helpers that add records to the log.
-- Uses log.lua (weight), pace.lua (publishOrHold) and the script's NONCE.

-- trim drops the oldest records until the rest weigh at most maxWeight. prefix is RECORDS or
-- TAG_RECORDS. It returns the new tail, the new weight, and the last record dropped, if any.
local function trim(prefix, tail, head, size, maxWeight)
  local dropped
  while size > maxWeight and tail < head do
    dropped = redis.call('HGET', LOG, prefix .. int(tail)) or ''
    redis.call('HDEL', LOG, prefix .. int(tail))
    tail = tail + 1
    size = size - weight(dropped)
  end
  return tail, size, dropped
end

-- appendRecord adds a record, and returns it with the result of publishOrHold. A record's ID is a
-- digest of the previous record's ID and a nonce, so it identifies the whole history up to it.
-- A tag record's ID goes on with its time in microseconds. The previous release could not parse one
-- more field, but it accepts an ID of any length.
local function appendRecord(log, kind, ids)
  local RECORD_ID_DIGITS = 12
  local previousID = log.headID
  log.headID = string.sub(redis.sha1hex(previousID .. NONCE), 1, RECORD_ID_DIGITS)
  if kind == 't' then log.headID = log.headID .. int(NOW_MICROS) end
  log.head = log.head + 1
  local record = table.concat({kind, int(log.epoch), int(log.head), previousID, log.headID, ids}, ' ')

  log.tail, log.size = trim(RECORDS, log.tail, log.head, log.size + weight(record), MAX_LOG_WEIGHT)
  redis.call('HSET', LOG, RECORDS .. int(log.head), record,
    'head', int(log.head), 'stamp', log.headID, 'tail', int(log.tail), 'size', int(log.size))
  return record, publishOrHold(log, record, kind == 'c')
end

-- startEpoch adds a Clear record, which starts an epoch, and returns what appendRecord returns.
-- The new epoch is above the log's and above any that the caller has seen, so instances agree on
-- which epoch is the newest, and never undo each other's.
local function startEpoch(log, seenEpoch)
  log.epoch = math.max(NOW_MICROS, log.epoch + 1, seenEpoch + 1)
  redis.call('HSET', LOG, 'epoch', int(log.epoch), 'marked', '0')
  return appendRecord(log, 'c', '')
end

-- recoverLog starts an epoch in a log that is new or has been rolled back. If the caller has never
-- seen a log either, this is the cache's first start.
local function recoverLog(log, seenEpoch)
  startEpoch(log, seenEpoch)
  if log.isNew and seenEpoch == 0 then redis.call('HSET', LOG, 'first', int(log.epoch)) end
end

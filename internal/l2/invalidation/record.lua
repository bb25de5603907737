-- record.lua: helpers that add records to the log.
-- ARGV  3 a nonce

-- Each stamp digests the one before, so a stamp names a whole history. Returns the record, and what publish does.
local function append(log, kind, ids)
  local stamp = string.sub(redis.sha1hex(log.stamp .. ARGV[3]), 1, 12)
  log.head = log.head + 1
  local record = table.concat({kind, int(log.epoch), int(log.head), log.stamp, stamp, ids}, ' ')
  log.stamp = stamp
  log.tail, log.size = trim('r', log.tail, log.head, log.size + weight(record), LOG_CAP)
  redis.call('HSET', LEDGER, 'r' .. int(log.head), record,
    'head', int(log.head), 'stamp', stamp, 'tail', int(log.tail), 'size', int(log.size))
  return record, publish(log, record, kind == 'c')
end

-- The new epoch is above the ledger's and above any that the caller has seen, so that
-- instances agree on the newest and never reset each other's.
local function newEpoch(log, seen)
  log.epoch = math.max(micros(), log.epoch + 1, seen + 1)
  redis.call('HSET', LEDGER, 'epoch', int(log.epoch), 'marked', '0')
  return append(log, 'c', '')
end

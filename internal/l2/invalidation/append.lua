-- append.lua: adds a record to the ledger and publishes it, or holds it for the next hint.
-- It starts in append_plain.lua, which reads the arguments and opens the ledger.
-- KEYS  1 the ledger
-- ARGV  1 channel, 2 cache name, 3 a nonce, 4 kind (k keys, t tags, c clear, or
--       f for a record of kind t that has the tag of a canonical form), 5 ids,
--       6 the newest epoch that the caller has seen, 7 its summary of leases (leases.lua),
--       8 its spelling of keys (spellings.lua), 9 '1' if its write has already cleared other spellings,
--       10 '1' if it has stored entries that may outlive its spelling's place in the list,
--       11 '1' on Cluster, 12, if given, the token of a Clear that is to happen only once
-- Reply {record, now in ms, {reader, lease expiry in ms, ...}, microseconds until the caller is to flush it or 0,
--       summary of leases}: the record is a Clear in place of keys if another spelling may have entries
--       0: the Clear with that token has already happened

if ARGV[12] then
  if redis.call('HGET', LEDGER, 'cleared') == ARGV[12] then return 0 end
  redis.call('HSET', LEDGER, 'cleared', ARGV[12])
end

local record, flushIn
local hasForm = kind == 'f'
if hasForm then kind = 't' end

coverLostLeases(log, ARGV[7], log.epoch < seen, ARGV[11] == '1')
if kind ~= 't' then
  local anyOther = noteSpelling(log, ARGV[8])
  if anyOther and ARGV[9] ~= '1' then kind = 'c' end
end
if kind == 'c' then forgetUnusedSpellings(log) end

if kind == 'c' or log.fresh or log.epoch < seen then
  record, flushIn = newEpoch(log, seen)
end
if kind ~= 'c' then
  record, flushIn = append(log, kind, ids)
end

if kind == 't' then
  local f = redis.call('HMGET', LEDGER, 'thead', 'ttail', 'tsize')
  local head = (tonumber(f[1] or '') or 0) + 1
  local size = (tonumber(f[3] or '') or 0) + weight(record)
  local tail, dropped
  tail, size, dropped = trim('t', tonumber(f[2] or '') or 1, head, size, TAG_LOG_CAP)
  redis.call('HSET', LEDGER, 't' .. int(head), record,
    'thead', int(head), 'ttail', int(tail), 'tsize', int(size), 'marked', int(log.head))
  if hasForm then redis.call('HSET', LEDGER, 'forms', int(log.epoch)) end
  if dropped then
    redis.call('HSET', LEDGER, 'floor', string.match(dropped, '^t %d+ (%d+)') or int(log.head))
  end
end

if log.readers == '' then return {record, 0, {}, flushIn, summarize(log)} end
local now = math.floor(micros() / 1000)
local readers = liveReaders(log, now)
return {record, now, readers, flushIn, summarize(log)}

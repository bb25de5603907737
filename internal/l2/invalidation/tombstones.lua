-- tombstones.lua: returns a page of the tag log, for an instance that has skipped records and so
-- lacks their tag tombstones.
-- KEYS  1 the log
-- ARGV  1 the index in the tag log to start at (0: the oldest)
-- Reply {epoch, floor (log.lua), the index of the next page or 0 at the end, {record, ...}, the
--       time in microseconds}

local START = tonumber(ARGV[1])

--include log.lua for readPage, LOG, TAG_RECORDS, NOW_MICROS

local epoch, floor, tail, head, newestTagSeq =
  unpack(redis.call('HMGET', LOG, 'epoch', 'floor', 'ttail', 'thead', 'marked'))
epoch = tonumber(epoch or '') or 0
if newestTagSeq == '0' then -- The whole tag log is of earlier epochs.
  return {epoch, 0, 0, {}, NOW_MICROS}
end

local first = math.max(START, tonumber(tail or '') or 1)
local last = tonumber(head or '') or 0
local records = readPage(TAG_RECORDS, first, last)
local nextIndex = first + #records
return {epoch, tonumber(floor or '') or 0, nextIndex <= last and nextIndex or 0, records, NOW_MICROS}

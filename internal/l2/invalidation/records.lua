-- records.lua: returns a page of earlier records, for an instance that must check a value which was
-- built before it started.
-- KEYS  1 the log
-- ARGV  1 and 2 the sequence numbers of the first and the last record that are wanted
-- Reply {record, ...}, from the first of those that the log still has

local FIRST, LAST = tonumber(ARGV[1]), tonumber(ARGV[2])

--include log.lua for readPage, LOG, RECORDS

local tail = tonumber(redis.call('HGET', LOG, 'tail') or '') or 1
return readPage(RECORDS, math.max(FIRST, tail), LAST)

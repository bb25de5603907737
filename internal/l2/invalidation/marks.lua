-- marks.lua: returns a page of the tag log, to an instance that has no marks yet.
-- KEYS  1 the ledger
-- ARGV  1 the index to start at (0: the oldest)
-- Reply {epoch, floor, the next index or 0 at the end, {record, ...}}

local f = redis.call('HMGET', LEDGER, 'epoch', 'floor', 'ttail', 'thead', 'marked')
local epoch, floor = tonumber(f[1] or '') or 0, tonumber(f[2] or '') or 0
if f[5] == '0' then return {epoch, 0, 0, {}} end -- all that is there is of an earlier epoch

local first, last = math.max(tonumber(ARGV[1]), tonumber(f[3] or '') or 1), tonumber(f[4] or '') or 0
local records = page('t', first, last)
return {epoch, floor, first + #records <= last and first + #records or 0, records}

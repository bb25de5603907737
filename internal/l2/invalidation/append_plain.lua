-- append_plain.lua: the start of append.lua, which has its keys, arguments and replies. Each helper
-- costs a little to define, so the usual write returns before those of leases and spellings: one
-- of keys, to a cache that has one spelling, has no Strict reader, and has lost nothing.

local kind, ids, seen = ARGV[4], ARGV[5], tonumber(ARGV[6])
local log = open()

local noLeases = log.readers == '' and ARGV[7] == log.leases .. ' 0'
if kind == 'k' and noLeases and log.epoch >= seen and ARGV[10] ~= '1' and isSoleSpelling(log, ARGV[8]) then
  local record, flushIn = append(log, kind, ids)
  return {record, 0, {}, flushIn, ARGV[7]}
end

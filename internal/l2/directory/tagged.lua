-- tagged.lua: returns the caches that may have tags, to a caller that is about to delete tags.
-- KEYS  1 the directory
-- ARGV  1 to 4 as in directory.lua, 5 and 6 as named below
-- Reply {the directory's ID, 1 if it has :strict, 1 if it has :scanned, 1 if it has :awaited,
--       the ms that instances still have to list their caches in it, {name, ...}}

local SKIPS_SCAN = ARGV[5] == '1' -- the caller deletes the tags even if there has been no SCAN
local WANTS_ALL = ARGV[6] == '1' -- if no SCAN has been made, also return caches not marked as tagged
local BATCH = 500

--include directory.lua for directory, DIRECTORY, int

-- Read the numbered list, and leave out the caches that have been retired.
local names = {}
for first = 1, directory.count, BATCH do
  local numbers = {}
  for n = first, math.min(first + BATCH - 1, directory.count) do numbers[#numbers + 1] = ':' .. int(n) end
  local listed = redis.call('HMGET', DIRECTORY, unpack(numbers))
  for i = 1, #numbers do listed[i] = listed[i] or '' end
  local present = redis.call('HMGET', DIRECTORY, unpack(listed))
  for i = 1, #numbers do
    if present[i] then names[#names + 1] = listed[i] end
  end
end

if WANTS_ALL and not directory.scanned then
  local all = redis.pcall('HGETALL', DIRECTORY)
  for i = 1, type(all) == 'table' and #all or 0, 2 do
    local isCacheName = not string.find(all[i], '^[:#]')
    if isCacheName then names[#names + 1] = all[i] end
  end
end

if not directory.used and (directory.scanned or SKIPS_SCAN) then
  redis.call('HSET', DIRECTORY, ':used', '')
end
return {directory.id, directory.strict and 1 or 0, directory.scanned and 1 or 0,
  directory.awaited and 1 or 0, directory.relistLeft, names}

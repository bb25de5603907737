-- tagged.lua: returns the caches that may have tags, to a caller that is about to delete tags.
-- KEYS  1 the directory
-- ARGV  1 to 4 as in directory.lua, 5 '1' if the caller goes on even if there has been no SCAN,
--       6 '1' if it then wants every name in the hash, as far as the ACL allows
-- Reply {id, 1 if it has :strict, 1 if it has :scanned, 1 if it has :awaited,
--       for how many more ms it counts as new, {name, ...}}

local STEP = 500
local names = {}

for first = 1, directory.count, STEP do
  local numbers = {}
  for n = first, math.min(first + STEP - 1, directory.count) do numbers[#numbers + 1] = ':' .. int(n) end
  local numbered = redis.call('HMGET', DIRECTORY, unpack(numbers))
  for i = 1, #numbers do numbered[i] = numbered[i] or '' end
  local present = redis.call('HMGET', DIRECTORY, unpack(numbered))
  for i = 1, #numbers do
    if present[i] then names[#names + 1] = numbered[i] end
  end
end

if not directory.scanned and ARGV[6] == '1' then
  local all = redis.pcall('HGETALL', DIRECTORY)
  for i = 1, type(all) == 'table' and #all or 0, 2 do
    if not string.find(all[i], '^[:#]') then names[#names + 1] = all[i] end
  end
end

if not directory.used and (directory.scanned or ARGV[5] == '1') then
  redis.call('HSET', DIRECTORY, ':used', '')
end
return {directory.id, directory.strict and 1 or 0, directory.scanned and 1 or 0,
  directory.awaited and 1 or 0, directory.newFor, names}

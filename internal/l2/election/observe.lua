-- observe.lua reads an election, and writes nothing. It is a script so that the time comes from the
-- server that has the election. It uses now and owner from lease.lua.
-- KEYS  1 the election, a hash that lease.lua describes
-- Reply {now in microseconds, holder's ID, number of standbys, report, the report's time},
--       or {} if the key is not an election

local fields = redis.pcall('HMGET', KEYS[1], 'holder', 'standbys', 'report', 'at')
if fields.err then
  if string.find(fields.err, 'WRONGTYPE') then return {} end
  return fields
end
if not fields[1] then return {} end
local holder, standbys = owner(fields[1]), 0
local report, reportAt = fields[3] or '', tonumber(fields[4] or 0) or 0

for lease in string.gmatch(fields[2] or '', '%S+') do
  if owner(lease) ~= '' and owner(lease) ~= holder then standbys = standbys + 1 end
end
return {now, holder, standbys, report, reportAt}

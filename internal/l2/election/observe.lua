-- observe.lua reads an election, and writes nothing. It is a script so that the time comes from the
-- server that has the election.
-- KEYS  1 the election, a hash that heartbeat.lua describes
-- Reply {now in microseconds, holder's lease, standbys' leases, report, the report's time},
--       or {} if the key is not an election

local fields = redis.pcall('HMGET', KEYS[1], 'holder', 'standbys', 'report', 'at')
if fields.err then
  if string.find(fields.err, 'WRONGTYPE') then return {} end
  return fields
end
local holder, standbys = fields[1], fields[2] or ''
local report, reportAt = fields[3] or '', tonumber(fields[4] or 0) or 0
if not holder then return {} end

local clock = redis.call('TIME')
return {clock[1] * 1000000 + clock[2], holder, standbys, report, reportAt}

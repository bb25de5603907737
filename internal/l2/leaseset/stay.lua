-- stay.lua: renews members' leases. It never brings one back.
-- KEYS  as in roster.lua
-- ARGV  1 the lease in ms, then the members
-- Reply for each member: 1, or 0 if it is gone

redis.call('ZREM', EXPIRY, '') -- as in dismiss
local replies = {}
for i = 2, #ARGV do
  replies[i - 1] = redis.call('ZSCORE', EXPIRY, ARGV[i]) and 1 or 0
  if replies[i - 1] == 1 then keep(ARGV[i]) end
end
return replies

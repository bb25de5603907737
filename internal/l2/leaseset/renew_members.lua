-- renew_members.lua: renews members' leases. It never brings back a member that has been removed.
-- Uses  EXPIRY and extendLease from leaseset.lua
-- KEYS  1 the data about the members, 2 a sorted set of the members by expiry
-- ARGV  1 the lease in ms, then the members
-- Reply for each member, RENEWED or GONE

local RENEWED, GONE = 1, 0

local replies = {}
for i = 2, #ARGV do
  local member, reply = ARGV[i], GONE
  if redis.call('ZSCORE', EXPIRY, member) then
    extendLease(member)
    reply = RENEWED
  end
  replies[#replies + 1] = reply
end
return replies

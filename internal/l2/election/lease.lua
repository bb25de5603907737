-- lease.lua has the clock and the leases that heartbeat.lua and observe.lua share.
--
-- The election is a hash. Its times are in microseconds, and a lease is "<ID>:<expiry time>".
--   holder      the lease of the follower that leads, or is trying to
--   heir        the lease of the successor, which has asked the holder to step down
--   standbys    the leases of some other followers, separated by spaces
--   queues      a lease for the name of each relay queue that standbys want the holder to fill
--   pause       the time until which nobody tries to lead, because the last try failed
--   report, at  the last report, and the time as of which it is true

local MAX_LEASE = 10 * 1000000

local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]

-- A time that is too far ahead was set by the clock of an earlier primary, and counts as past.
local function isFuture(time) return time > now and time < now + MAX_LEASE end

-- owner returns the ID in a lease, or '' if the lease has expired.
local function owner(lease)
  local id, expiry = string.match(lease, '^(%w+):(%d+)$')
  return id and isFuture(tonumber(expiry)) and id or ''
end

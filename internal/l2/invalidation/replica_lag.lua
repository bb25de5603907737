-- replica_lag.lua: helpers that list the longest ReplicaLag in the fleet. A write must be
-- remembered for that long, even if its writer has other options or is the corral command.
-- Uses log.lua.
--
-- The log's field lag is "<ReplicaLag in ms> <time in ms until which it is listed>".

-- listedReplicaLag returns the listed ReplicaLag and the ms left of its listing, or two zeros.
local function listedReplicaLag(log)
  local lag, listedUntil = string.match(log.replicaLag, '^(%d+) (%d+)$')
  if not lag or listedUntil + 0 <= NOW_MS then return 0, 0 end
  return lag + 0, listedUntil - NOW_MS
end

-- listReplicaLag lists the caller's ReplicaLag, unless a longer one is listed. It returns the one
-- that is listed afterwards. The listing is long, so that nearly all calls write nothing.
local function listReplicaLag(log, own)
  local LISTING_MS = 3600000
  local listed, left = listedReplicaLag(log)
  if own == 0 or own < listed or (own == listed and left > LISTING_MS / 2) then return listed end
  redis.call('HSET', LOG, 'lag', int(own) .. ' ' .. int(NOW_MS + LISTING_MS))
  return own
end

-- permits.lua: releases reservations for a cache's MaxFleetLoads, and makes or renews others.
-- The first <limit> reservations in the queue hold the permits. When a waiting one moves up to a
-- permit, the script publishes "<cache name> p <reservation> ...".
-- Uses  DATA, EXPIRY, NOW_MS, int, removeMembers and extendLease from leaseset.lua, and announce
--       from package redisx
-- KEYS  1 the queue: a sorted set of reservations by arrival, 2 the same by expiry
-- ARGV  1 the lease in ms, 2 channel, 3 cache name, 4 the limit, 5 how many reservations are
--       released, then those, and then the reservations to make or renew. The first of these that
--       gets no permit waits in the queue, and the rest are ignored.
-- Reply {how many of the reservations hold a permit, ms until the first lease in the queue ends}

local channel, cacheName, limit = ARGV[2], ARGV[3], tonumber(ARGV[4])
local FIRST_RELEASED = 6
local firstWanted = FIRST_RELEASED + tonumber(ARGV[5])

local function scoreAt(key, rank)
  return tonumber(redis.call('ZRANGE', key, rank, rank, 'WITHSCORES')[2] or 0)
end

local released, removed = {}, 0
for i = FIRST_RELEASED, firstWanted - 1 do released[#released + 1] = ARGV[i] end
removeMembers(released, function(reservation)
  removed = removed + redis.call('ZREM', DATA, reservation)
end)

if removed > 0 then
  local promoted = redis.call('ZRANGE', DATA, int(math.max(limit - removed, 0)), int(limit - 1))
  if #promoted > 0 then announce(channel, cacheName .. ' p ' .. table.concat(promoted, ' ')) end
end

local granted, lastScore = 0, scoreAt(DATA, -1)
for i = firstWanted, #ARGV do
  local reservation = ARGV[i]
  -- NX lets a reservation that is already waiting keep its turn.
  lastScore = lastScore + redis.call('ZADD', DATA, 'NX', int(lastScore + 1), reservation)
  extendLease(reservation)
  if redis.call('ZRANK', DATA, reservation) >= limit then break end
  granted = granted + 1
end
return {granted, math.max(scoreAt(EXPIRY, 0) - NOW_MS, 0)}

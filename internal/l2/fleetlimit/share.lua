-- share.lua: gives back places among a cache's MaxFleetLoads, and asks for more. The roster's data
-- is a sorted set of claims in order of arrival, whose first <limit> have a place.
-- KEYS  as in roster.lua
-- ARGV  1 the lease in ms, 2 channel, 3 cache name, 4 the limit, 5 how many claims are given back,
--       then those, and then claims to make or keep. The first that gets no place waits, and the rest are ignored.
-- Reply {how many of the claims have a place, ms until the first lease on the roster ends}

local limit, firstClaim = tonumber(ARGV[4]), 6 + tonumber(ARGV[5])
local leaving, gone = {}, 0
for i = 6, firstClaim - 1 do leaving[#leaving + 1] = ARGV[i] end
dismiss(leaving, function(claim) gone = gone + redis.call('ZREM', DATA, claim) end)

if gone > 0 then
  local promoted = redis.call('ZRANGE', DATA, int(math.max(limit - gone, 0)), int(limit - 1))
  if #promoted > 0 then announce(ARGV[2], ARGV[3] .. ' p ' .. table.concat(promoted, ' ')) end
end

local function edge(key, index) return tonumber(redis.call('ZRANGE', key, index, index, 'WITHSCORES')[2] or 0) end

local placed, last = 0, edge(DATA, -1)
for i = firstClaim, #ARGV do
  last = last + redis.call('ZADD', DATA, 'NX', int(last + 1), ARGV[i])
  keep(ARGV[i])
  if redis.call('ZRANK', DATA, ARGV[i]) >= limit then break end
  placed = placed + 1
end
return {placed, math.max(edge(EXPIRY, 0) - now, 0)}

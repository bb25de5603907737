-- leaseset.lua: helpers for scripts on a set whose members each hold a lease.
-- Uses  NOW_MS and int from lua/clock.lua
-- KEYS  1 the script's own data about the members, 2 a sorted set of the members by expiry, in ms
-- ARGV  1 the lease in ms

local DATA, EXPIRY = KEYS[1], KEYS[2]
local leaseMs = ARGV[1]
local NO_SUCH_KEY = -2 -- PTTL gives this reply.

-- Start with a write that changes nothing. A server at maxmemory lets a script add data only if the
-- script has already written.
redis.call('ZREM', EXPIRY, '')

-- removeMembers removes the members in leaving, and all whose lease has ended. It calls onRemove
-- for each. If Redis has evicted one of the two keys, the set starts again empty.
local function removeMembers(leaving, onRemove)
  if redis.call('PTTL', DATA) == NO_SUCH_KEY or redis.call('PTTL', EXPIRY) == NO_SUCH_KEY then
    redis.call('DEL', DATA, EXPIRY)
  end
  local expired = redis.call('ZRANGEBYSCORE', EXPIRY, '-inf', int(NOW_MS))
  for _, members in ipairs({leaving, expired}) do
    for _, member in ipairs(members) do
      if redis.call('ZREM', EXPIRY, member) == 1 then onRemove(member) end
    end
  end
end

-- extendLease starts or renews a member's lease. Both keys last as long as the longest lease.
local function extendLease(member)
  redis.call('ZADD', EXPIRY, int(NOW_MS + leaseMs), member)
  for _, key in ipairs({DATA, EXPIRY}) do
    if redis.call('PTTL', key) < tonumber(leaseMs) then redis.call('PEXPIRE', key, leaseMs) end
  end
end

-- roster.lua: helpers for a roster, whose members each hold a lease.
-- KEYS  1 what the roster's user keeps on its members, 2 a sorted set of the members by expiry, in ms
-- ARGV  1 the lease in ms

local DATA, EXPIRY = KEYS[1], KEYS[2]
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function int(n) return string.format('%.0f', n) end

-- Calls forget for each member whose lease has ended, and for each of leaving. It opens with a
-- write, after which a server at maxmemory lets the script go on.
local function dismiss(leaving, forget)
  redis.call('ZREM', EXPIRY, '')
  if redis.call('PTTL', DATA) == -2 or redis.call('PTTL', EXPIRY) == -2 then -- one may have been evicted
    redis.call('DEL', DATA, EXPIRY)
  end
  for _, members in ipairs({leaving, redis.call('ZRANGEBYSCORE', EXPIRY, '-inf', int(now))}) do
    for _, member in ipairs(members) do
      if redis.call('ZREM', EXPIRY, member) == 1 then forget(member) end
    end
  end
end

-- Starts or renews a member's lease. The keys last as long as the longest.
local function keep(member)
  redis.call('ZADD', EXPIRY, int(now + ARGV[1]), member)
  for _, key in ipairs({DATA, EXPIRY}) do
    if redis.call('PTTL', key) < tonumber(ARGV[1]) then redis.call('PEXPIRE', key, ARGV[1]) end
  end
end

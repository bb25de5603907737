-- prolong.lua: renews locks of any kind. It never recreates one, and never shortens a lease.
-- KEYS  for each lock: its key, its latch, its read marker and the ends of its holds (holders.lua);
--       for other kinds, those two are its key again
-- ARGV  1 the lease in ms, or 0 to leave leases as they are, then each lock's owner
-- Reply for each lock: 1, or 0 if the owner no longer holds it

local refusal = writeRefusal(KEYS[2])
if refusal then return refusal end

local lease, replies, now = tonumber(ARGV[1]), {}, nil

-- Returns how long key now has.
local function prolong(key, ms)
  local left = redis.call('PTTL', key)
  if left >= ms then return left end
  redis.call('PEXPIRE', key, string.format('%.0f', ms))
  return ms
end

-- A Java reader's renewal sets the lock's expiry to its own lease, even if that is before ours ends.
local function prolongReader(lock, marker, ends, owner)
  local left = math.max(prolong(marker, math.max(lease, 1)), 1)
  if not now then
    local time = redis.call('TIME')
    now = time[1] * 1000 + math.floor(time[2] / 1000)
  end
  redis.call('ZADD', ends, 'XX', string.format('%.0f', now + left), owner)
  prolong(ends, left)
  prolong(lock, left)
end

for i = 1, #ARGV - 1 do
  local lock, latch, marker, ends = unpack(KEYS, 4 * i - 3, 4 * i)
  local owner = ARGV[i + 1]
  local held = (redis.pcall('HEXISTS', lock, owner) == 1 or redis.pcall('GET', lock) == owner) and
    redis.call('EXISTS', latch) == 0 and (marker == lock or redis.call('EXISTS', marker) == 1)
  if held and marker == lock then prolong(lock, lease) elseif held then prolongReader(lock, marker, ends, owner) end
  replies[i] = held and 1 or 0
end
return replies

-- prolong.lua: renews locks of any kind. It never recreates one, and never shortens a lease.
-- KEYS  for each lock: its key, its latch, its read marker and the ends of its holds (holders.lua);
--       for other kinds, those two are its key again
-- ARGV  1 the lease in ms, or 0 to leave leases as they are, then each lock's owner
-- Reply for each lock: 1, or 0 if the owner no longer holds it

local refusal = writeRefusal(KEYS[2])
if refusal then return refusal end

local lease, replies, now = tonumber(ARGV[1]), {}, nil

local function whole(n) return string.format('%.0f', n) end

local function prolong(key, ms)
  if redis.call('PTTL', key) < ms then redis.call('PEXPIRE', key, whole(ms)) end
end

-- A Java reader's renewal gives its own lease to the lock and, up to Redisson 4.3, to every
-- reader's marker. Java does not know of ends, so both are restored from that. Only under an ACL
-- that keeps a hold out of ends does its marker count. Returns false if the hold is over.
local function prolongReader(lock, marker, ends, owner)
  if not now then
    local time = redis.call('TIME')
    now = time[1] * 1000 + math.floor(time[2] / 1000)
  end
  local recordedEnd = redis.call('ZSCORE', ends, owner)
  local left = recordedEnd and recordedEnd - now or redis.call('PTTL', marker)
  if left <= 0 then return false end
  left = math.max(left, lease)
  redis.call('SET', marker, '1', 'PX', whole(left))
  redis.call('ZADD', ends, 'XX', whole(now + left), owner)
  prolong(ends, left)
  prolong(lock, left)
  return true
end

for i = 1, #ARGV - 1 do
  local lock, latch, marker, ends = unpack(KEYS, 4 * i - 3, 4 * i)
  local owner = ARGV[i + 1]
  local held = (redis.pcall('HEXISTS', lock, owner) == 1 or redis.pcall('GET', lock) == owner) and
    redis.call('EXISTS', latch) == 0
  if held and marker == lock then
    prolong(lock, lease)
  elseif held then
    held = prolongReader(lock, marker, ends, owner)
  end
  replies[i] = held and 1 or 0
end
return replies

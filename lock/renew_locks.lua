-- renew_locks.lua renews a batch of holds of any kind. It never recreates a lock, and never
-- shortens a lease. It takes writeRefusal from redisx's primary.lua.
-- KEYS  four for each hold: the lock, the idempotency key, the read marker, and the sorted set of
--       when each Go hold ends. Any hold but a read hold repeats the lock as the last two.
-- ARGV  1 the lease in ms, or 0 to check and repair holds without extending them; then each owner
-- Reply for each hold: 1, or 0 if the owner no longer has the lock

local KEYS_PER_HOLD = 4
local leaseMs, firstIdempotencyKey = tonumber(ARGV[1]), KEYS[2]
local refusal = writeRefusal(firstIdempotencyKey)
if refusal then return refusal end

local function integer(n) return string.format('%.0f', n) end

local function extend(key, ms)
  if redis.call('PTTL', key) < ms then redis.call('PEXPIRE', key, integer(ms)) end
end

-- Renews a read hold, and returns false if it has ended. A Java reader's renewal overwrites the TTL
-- of the lock and, up to Redisson 4.3, of every reader's marker. Java does not touch ends, so both
-- are restored from there. The marker's own TTL counts only if an older ACL kept the hold out of
-- ends.
local function renewReader(lock, marker, ends, owner)
  local time = redis.call('TIME')
  local now = time[1] * 1000 + math.floor(time[2] / 1000)
  local recordedEnd = redis.call('ZSCORE', ends, owner)
  local leftMs = recordedEnd and recordedEnd - now or redis.call('PTTL', marker)
  if leftMs <= 0 then return false end
  leftMs = math.max(leftMs, leaseMs)
  redis.call('SET', marker, '1', 'PX', integer(leftMs))
  redis.call('ZADD', ends, 'XX', integer(now + leftMs), owner)
  extend(ends, leftMs)
  extend(lock, leftMs)
  return true
end

local replies = {}
for i = 1, #ARGV - 1 do
  local lock, idempotencyKey, marker, ends = unpack(KEYS, KEYS_PER_HOLD * (i - 1) + 1, KEYS_PER_HOLD * i)
  local owner = ARGV[i + 1]
  local isOwner = redis.pcall('HEXISTS', lock, owner) == 1 or redis.pcall('GET', lock) == owner
  local held = isOwner and redis.call('EXISTS', idempotencyKey) == 0
  if held and marker == lock then
    extend(lock, leaseMs)
  elseif held then
    held = renewReader(lock, marker, ends, owner)
  end
  replies[i] = held and 1 or 0
end
return replies

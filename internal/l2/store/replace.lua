-- replace.lua: the second half of a Set, after force_acquire.lua. For each key, it replaces the
-- entries of all versions with the Set's, unless a later write has taken effect. Either way,
-- nothing from before the Set is left. If the command is retried or arrives late, it finds neither
-- its lock nor an older entry, and stores nothing. The log record that follows wakes the waiters.
-- KEYS  for each key: its entry, its lock, its write marker
-- ARGV  for each key: the lease's token, Redis's time in microseconds when the lease was acquired,
--       the TTL in ms, the entry ('' only removes), how long the marker lasts in ms
-- Reply for each key: REPLACED, SUPERSEDED (by a later write), or an error if the old entry was
--       removed but Redis refused to store the new one

local ARGS_PER_KEY = 5
local REPLACED, SUPERSEDED = 1, 0

--include lua/clock.lua for NOW_MICROS, int
--include redisx/primary.lua for writeRefusal
--include lock.lua for readLock, writeLock
--include marker.lua for markWritten
--include entry.lua for readUint and the offsets

-- loadBeganAt returns when the load of the entry at key began, or nil if the key does not exist. It
-- returns UNKNOWN if the key holds something other than one entry, or if the time is from the clock
-- of an earlier primary.
local UNKNOWN = 0
local function loadBeganAt(key)
  local stored = redis.pcall('GET', key)
  if not stored then return nil end
  if type(stored) ~= 'string' or #stored < HEADER_SIZE then return UNKNOWN end

  local loadedAt = readUint(stored, AT_LOADED, 8)
  local isOnlyEntry = readUint(stored, AT_FORMAT, 1) == 1 or readUint(stored, AT_LENGTH, 4) == #stored
  if not isOnlyEntry or loadedAt > NOW_MICROS then return UNKNOWN end
  return loadedAt
end

-- decideWithoutLock returns whether a Set that has lost its lock may store its entry, and whether
-- it must remove the present one. noWriteSince is the lock's time if another Set holds the lock.
--
-- Every write that takes effect replaces or removes the entry, and removes the lock or resets its
-- time. So no write has taken effect since this Set began if the entry is older than the Set, or if
-- the lock's time is.
local function decideWithoutLock(entryKey, began, noWriteSince)
  local loadedAt = loadBeganAt(entryKey)
  if began > NOW_MICROS then return false, loadedAt ~= nil end -- The Set began on an earlier primary.

  local mayBeOlder = loadedAt ~= nil and loadedAt < began
  local entryIsOlder = mayBeOlder and loadedAt ~= UNKNOWN
  local lockIsOlder = noWriteSince ~= nil and noWriteSince <= began
  return entryIsOlder or lockIsOlder, mayBeOlder or lockIsOlder
end

-- refusal is Redis's error once it has refused a SET, as it does at maxmemory. The DEL that follows
-- would let this script write past maxmemory, so the script itself stores nothing more.
local refusal

local replies = {}
for i = 1, #KEYS / 3 do
  local entryKey, lockKey, markerKey = unpack(KEYS, 3 * i - 2, 3 * i)
  local argsBefore = ARGS_PER_KEY * (i - 1)
  local ownToken, began, ttlMillis, entry, markerMillis = unpack(ARGV, argsBefore + 1, argsBefore + ARGS_PER_KEY)
  local flag, _, lockTime, token = readLock(lockKey)
  local heldByOtherSet = token ~= ownToken and token ~= '' and lockTime > 0

  local stores, removes = true, true
  if token ~= ownToken then
    stores, removes = decideWithoutLock(entryKey, tonumber(began), heldByOtherSet and lockTime or nil)
  end

  replies[i] = stores and REPLACED or SUPERSEDED
  if stores and entry ~= '' then
    local reply = refusal or redis.pcall('SET', entryKey, entry, 'PX', ttlMillis)
    if reply.err then
      refusal = reply
      replies[i] = reply
      redis.call('DEL', entryKey)
    end
  elseif removes then
    redis.call('DEL', entryKey)
  end

  if not heldByOtherSet then
    -- A load's lock is revoked too. It may be from before this Set, if a failover lost the Set's.
    redis.call('DEL', lockKey)
  elseif removes then -- The other Set keeps its lock, whose time now says that a write took effect.
    local leaseLeft = math.max(redis.call('PTTL', lockKey), 1)
    redis.call('DEL', lockKey) -- After a DEL, a server at maxmemory accepts the script's writes.
    writeLock(lockKey, flag, 0, NOW_MICROS, token, leaseLeft)
  end
  markWritten(markerKey, markerMillis)
end
return writeRefusal(KEYS[2]) or replies

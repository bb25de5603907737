-- finish.lua: for each key, ends a load, releases its lock and notifies the waiters.
--
-- If the load still holds the lock, its entry is stored. If not, the entry is left for a moment at
-- the lease's handoff key, for the callers that waited for that lease. An empty handoff tells them
-- that the load had nothing to give.
--
-- KEYS  for each key: its entry, its lock, the lease's handoff
-- ARGV  as named below, then for each key: its ID, the lease's token, the outcome, a time in ms
--       (the TTL if STORED, the backoff if FAILED), the entry
-- Reply for each key: FINISHED, LOCK_LOST (revoked or expired), or an error if Redis refused to
--       store the entry

local CHANNEL, CACHE, LEASE_MS = ARGV[1], ARGV[2], ARGV[3]
local FINGERPRINT = ARGV[4] -- the 8 bytes that mark this version's entries
local GRACE_MS = ARGV[5] -- how long the cache keeps a value after it goes stale
local SHARED_ARGS, ARGS_PER_KEY = 5, 5

-- See Outcome in store.go.
local STORED, UNCACHEABLE, DISCARDED, FAILED, ABANDONED = 's', 'd', 'k', 'f', 'r'
local FINISHED, LOCK_LOST = 1, 0
local HANDOFF_MS = 3000
local MAX_OTHER_VERSIONS = 2

-- redisx.NewPublishingScript defines announce.
--include lua/clock.lua for NOW_MICROS, NOW_MS, int
--include redisx/primary.lua for writeRefusal
--include lock.lua for readLock, writeLock, WAITED, NOT_WAITED
--include entry.lua for readUint and the offsets

-- otherVersions returns, end to end, the entries at key that other versions of the program can
-- still use.
local function otherVersions(key)
  local stored = redis.pcall('GET', key)
  if type(stored) ~= 'string' then return '' end

  local kept, at = {}, 0
  while #kept < MAX_OTHER_VERSIONS and #stored - at >= HEADER_SIZE do
    local length = readUint(stored, at + AT_LENGTH, 4)
    local isFormat2 = readUint(stored, at + AT_FORMAT, 1) == 2
    if not isFormat2 or length < HEADER_SIZE or at + length > #stored then break end

    local fingerprint = string.sub(stored, at + AT_FINGERPRINT + 1, at + AT_FINGERPRINT + 8)
    local usableUntil = readUint(stored, at + AT_EXPIRES, 8) + GRACE_MS * 1000
    if fingerprint ~= FINGERPRINT and usableUntil > NOW_MICROS then
      kept[#kept + 1] = string.sub(stored, at + 1, at + length)
    end
    at = at + length
  end
  return table.concat(kept)
end

-- refusal is Redis's error once it has refused a SET, as it does at maxmemory. The DEL that follows
-- would let this script write past maxmemory, so the script itself stores nothing more.
local refusal

-- storeEntry replaces this version's entry at key, and keeps other versions' entries. An empty
-- entry only removes. It returns nil, or the refusal if the entry could not be stored.
local function storeEntry(key, entry, ttlMillis)
  local others = otherVersions(key)
  if others ~= '' then ttlMillis = int(math.max(ttlMillis, redis.call('PTTL', key), 1)) end
  if (entry ~= '' or others ~= '') and not refusal then
    local reply = redis.pcall('SET', key, entry .. others, 'PX', ttlMillis)
    if type(reply) ~= 'table' or not reply.err then return nil end
    refusal = reply
  end
  redis.call('DEL', key)
  return entry ~= '' and refusal or nil
end

local replies, notifyIDs = {}, {}
for i = 1, #KEYS / 3 do
  local entryKey, lockKey, handoffKey = unpack(KEYS, 3 * i - 2, 3 * i)
  local argsBefore = SHARED_ARGS + ARGS_PER_KEY * (i - 1)
  local id, ownToken, outcome, millis, entry = unpack(ARGV, argsBefore + 1, argsBefore + ARGS_PER_KEY)
  local flag, failures, _, token = readLock(lockKey)

  if token ~= ownToken then
    -- A deposed primary may lack the lock, which says nothing of whether a write has revoked it.
    local notPrimary = writeRefusal(lockKey)
    if notPrimary then return notPrimary end
    replies[i] = LOCK_LOST
    notifyIDs[#notifyIDs + 1] = id -- The flag went with the lock, so assume that somebody waits.
    if outcome ~= ABANDONED and not refusal then redis.pcall('SET', handoffKey, entry, 'PX', HANDOFF_MS) end
  else
    replies[i] = FINISHED
    if outcome == STORED or outcome == UNCACHEABLE then
      replies[i] = storeEntry(entryKey, entry, millis) or FINISHED
    end
    redis.call('DEL', lockKey)
    if outcome == FAILED then -- Leave a free lock that remembers the failure.
      writeLock(lockKey, NOT_WAITED, failures + 1, NOW_MS + millis, '', int(2 * (millis + LEASE_MS)))
    end
    if flag == WAITED then
      notifyIDs[#notifyIDs + 1] = id
      if outcome == UNCACHEABLE or outcome == DISCARDED or replies[i] ~= FINISHED then
        redis.pcall('SET', handoffKey, '', 'PX', HANDOFF_MS)
      end
    end
  end
end

-- The kind w is notification.LockReleased.
if #notifyIDs > 0 then announce(CHANNEL, CACHE .. ' w ' .. table.concat(notifyIDs)) end
return replies

-- directory.lua: opens the directory, and creates it if it is missing. Every script here includes
-- it first, and takes from it DIRECTORY, NONCE, int, NOW_MS and the table directory.
--
-- The directory is the hash at KEYS[1]. Releases share it, so its fields keep these names:
--   <name>          a cache; deleting this field retires the cache
--   #<name>         present if the cache may have tags: 'ok', or the token of a Clear that it needs
--   :count, :<n>    a numbered list of the caches that may have tags, since an ACL may deny HGETALL
--   :id, :created   the directory's ID and its creation time in ms; both change if it is lost
--   :stamp          its version, which changes whenever a cache with tags is added
--   :scanned        present once it has every cache that a complete SCAN found
--   :used           present once a tag delete has relied on it
--   :strict         present once a Client has listed a Strict cache
--   :awaited        present if Strict instances of an earlier directory may be missing from it
--
-- Every script's ARGV starts with the four arguments named below.

local DIRECTORY = KEYS[1]
local NONCE = ARGV[1]
local SEEN_STRICT_ID = ARGV[2] -- the ID that the caller saw last, if that directory had :strict, or ''
local RELIST_MS = tonumber(ARGV[3]) -- how long instances need to list their caches in a new directory
local ON_CLUSTER = ARGV[4] == '1'

--include lua/clock.lua for NOW_MS, int

-- countSubscribers returns how many subscribers a channel has, or nil if Redis refuses to say.
-- PUBLISH does the counting, because the ACL may deny PUBSUB.
local function countSubscribers(channel)
  local classic = tonumber(redis.pcall('PUBLISH', channel, ''))
  if not ON_CLUSTER then return classic end
  local sharded = tonumber(redis.pcall('SPUBLISH', channel, ''))
  return classic and sharded and classic + sharded
end

-- mayHaveStrictSubscriber reports whether a Strict instance may be subscribed to StrictChannel.
local function mayHaveStrictSubscriber()
  local count = countSubscribers(DIRECTORY .. ':strict')
  if not count then return true end
  -- A subscriber by pattern, such as a monitor, is counted on every channel, but is not a reader.
  return count > 0 and count > (countSubscribers(DIRECTORY .. ':strict:none') or 0)
end

-- Start with a write that changes nothing. A replica refuses it, and after it a server at maxmemory
-- lets the script go on writing.
if type(redis.pcall('HDEL', DIRECTORY, '')) ~= 'number' then
  redis.call('DEL', DIRECTORY) -- Either the key is not a hash, or this raises the same refusal.
end

local fields = redis.call('HMGET', DIRECTORY,
  ':id', ':created', ':count', ':stamp', ':scanned', ':used', ':strict', ':awaited')
local directory = {
  id = fields[1],
  created = tonumber(fields[2] or '') or 0,
  count = tonumber(fields[3] or '') or 0,
  version = fields[4] or '',
  scanned = fields[5],
  used = fields[6],
  strict = fields[7],
  awaited = fields[8],
}
if not directory.id then
  directory.id = NONCE .. int(NOW_MS)
  directory.created = NOW_MS
  redis.call('HSET', DIRECTORY, ':id', directory.id, ':created', int(NOW_MS))
elseif directory.created > NOW_MS then -- An earlier primary's clock was ahead of this one's.
  directory.created = NOW_MS
  redis.call('HSET', DIRECTORY, ':created', int(NOW_MS))
end

-- While the directory is new, look for signs of Strict instances from an earlier one. An instance
-- subscribes only after it has listed its Strict cache, so until one is listed here, any subscriber
-- is such a sign. A restart of Redis ends subscriptions, but callers still remember the earlier ID.
directory.relistLeft = math.max(directory.created + RELIST_MS - NOW_MS, 0)
if directory.relistLeft > 0 and not directory.awaited then
  local callerSawStrict = SEEN_STRICT_ID ~= '' and SEEN_STRICT_ID ~= directory.id
  if callerSawStrict or (not directory.strict and mayHaveStrictSubscriber()) then
    directory.awaited = true
    redis.call('HSET', DIRECTORY, ':awaited', '')
  end
end

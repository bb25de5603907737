-- directory.lua: opens the directory, for each of its scripts. It is the hash at KEYS[1]:
--   <name>          a cache; removing this field retires it
--   #<name>         present if it may have tags: 'ok', or the token of a Clear that must come first
--   :count, :<n>    the names of those, by number, since an ACL may deny HGETALL
--   :id, :created   which directory this is, and since when in ms; both change if it is lost
--   :stamp          changes whenever a cache with tags is added
--   :scanned        present once it has every cache that a whole SCAN found
--   :used           present once tags have been deleted by it
--   :strict         present once a Client has listed a Strict cache
--   :awaited        present if Strict instances from an earlier directory may have to list theirs
-- ARGV  1 a nonce, 2 the id that the caller saw last, if that directory had :strict ('': none),
--       3 how long instances need to list their caches in a new directory, in ms, 4 '1' on Cluster

local DIRECTORY = KEYS[1]

local function int(n) return string.format('%.0f', n) end

-- The script opens with a write. A replica refuses that, and after it a server at maxmemory lets
-- the script go on.
if type(redis.pcall('HDEL', DIRECTORY, '')) ~= 'number' then
  redis.call('DEL', DIRECTORY) -- It is not a hash, or else this raises the same refusal.
end

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local fields = redis.call('HMGET', DIRECTORY,
  ':id', ':created', ':count', ':stamp', ':scanned', ':used', ':strict', ':awaited')
local directory = {
  id = fields[1],
  created = tonumber(fields[2] or '') or 0,
  count = tonumber(fields[3] or '') or 0,
  stamp = fields[4] or '',
  scanned = fields[5],
  used = fields[6],
  strict = fields[7],
  awaited = fields[8],
}
if not directory.id then
  directory.id = ARGV[1] .. int(now)
  directory.created = now
  redis.call('HSET', DIRECTORY, ':id', directory.id, ':created', int(now))
elseif directory.created > now then -- An earlier primary's clock was ahead of this one's.
  directory.created = now
  redis.call('HSET', DIRECTORY, ':created', int(now))
end

-- Returns how many subscribers a channel has, or nil if the script may not find out. PUBLISH counts
-- them, as the ACL may lack PUBSUB.
local function subscribers(channel)
  local classic = tonumber(redis.pcall('PUBLISH', channel, ''))
  if ARGV[4] ~= '1' then return classic end
  local sharded = tonumber(redis.pcall('SPUBLISH', channel, ''))
  return classic and sharded and classic + sharded
end

-- Reports whether a Strict instance may be subscribed to the channel that StrictChannel names.
local function mayHaveStrictSubscriber()
  local count = subscribers(DIRECTORY .. ':strict')
  if not count then return true end
  -- A subscriber by pattern, such as a monitor, is counted on every channel and is no reader.
  return count > 0 and count > (subscribers(DIRECTORY .. ':strict:none') or 0)
end

-- An instance subscribes only after it has listed its Strict cache. So until one is listed here,
-- any subscriber is from an earlier directory. A restart ends subscriptions, but callers remember.
directory.newFor = math.max(directory.created + tonumber(ARGV[3]) - now, 0)
if directory.newFor > 0 and not directory.awaited then
  local remembered = ARGV[2] ~= '' and ARGV[2] ~= directory.id
  if remembered or not directory.strict and mayHaveStrictSubscriber() then
    directory.awaited = true
    redis.call('HSET', DIRECTORY, ':awaited', '')
  end
end

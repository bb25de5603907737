-- directory.lua: opens the directory, for each of its scripts. It is the hash at KEYS[1]:
--   <name>          a cache; removing this field retires it
--   #<name>         present if it may have tags: 'ok', or the token of a Clear that must come first
--   :count, :<n>    the names of those, by number, since an ACL may deny HGETALL
--   :id, :created   which directory this is, and since when in ms; both change if it is lost
--   :stamp          changes whenever a cache with tags is added
--   :scanned        present once it has every cache that a whole SCAN found
--   :used           present once tags have been deleted by it
--   :lost           present if a Client has seen an earlier directory
-- ARGV  1 a nonce, 2 the id that the caller saw last ('': none)

local DIRECTORY = KEYS[1]

local function int(n) return string.format('%.0f', n) end

-- The script opens with a write. A replica refuses that, and after it a server at maxmemory lets
-- the script go on.
if type(redis.pcall('HDEL', DIRECTORY, '')) ~= 'number' then
  redis.call('DEL', DIRECTORY) -- It is not a hash, or else this raises the same refusal.
end

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local fields = redis.call('HMGET', DIRECTORY, ':id', ':created', ':count', ':stamp', ':scanned', ':used', ':lost')
local directory = {
  id = fields[1],
  created = tonumber(fields[2] or '') or 0,
  count = tonumber(fields[3] or '') or 0,
  stamp = fields[4] or '',
  scanned = fields[5],
  used = fields[6],
  lost = fields[7],
}
if not directory.id then
  directory.id = ARGV[1] .. int(now)
  directory.created = now
  redis.call('HSET', DIRECTORY, ':id', directory.id, ':created', int(now))
elseif directory.created > now then -- An earlier primary's clock was ahead of this one's.
  directory.created = now
  redis.call('HSET', DIRECTORY, ':created', int(now))
end
if ARGV[2] ~= '' and ARGV[2] ~= directory.id and not directory.lost then
  directory.lost = true
  redis.call('HSET', DIRECTORY, ':lost', '')
end

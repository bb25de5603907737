-- fetch.lua: for each key, returns its entry, or grants its load lock, or says who has that.
-- Each helper costs a little to define, so it comes in parts that each return if they can: this one for
-- a lone hit, look.lua for any hits, and claim.lua for the rest.
-- KEYS  the ledger (left out unless Redis is one server), then for each key: its entry, its lock
-- ARGV  1 the mode: peek (look at entries only), watch (at locks too), or "load <instance>" (claim those that are free),
--       2 '1' if the cache watches for tag deletes, 3 the lease in ms, 4 a nonce, then for each key or for none:
--       "<failure limit> <defers> <signature>": a limit of 0 is none, defers is 1 to respect the backoff
--       after a failure, and an entry that starts as signature does, after its '=', counts as missing;
--       last, the room (room.lua)
-- Reply for each key: the entry, minus its size (no room), 0 (missing), {1, token, 0, failures} (granted),
--       {2, token, ms left, failures} (held), {3} (too many failures),
--       {4, '', ms left} (backing off), or an error;
--       then "<Redis's time: seconds> <microseconds>", and with a ledger " <epoch> <newest tag record>"

local call, try = redis.call, redis.pcall
local first = #KEYS % 2 -- keys before the first entry
local count = (#KEYS - first) / 2
local time = call('TIME')

local shared
if first == 0 then
  shared = time[1] .. ' ' .. time[2]
else
  local epoch = try('HGET', KEYS[1], 'epoch')
  if type(epoch) ~= 'string' then epoch = false end
  local marked = epoch and ARGV[2] == '1' and call('HGET', KEYS[1], 'marked')
  shared = time[1] .. ' ' .. time[2] .. ' ' .. (epoch or '0') .. ' ' .. (marked or '0')
end

local replies
if count == 1 and #ARGV == 5 and ARGV[5] + 0 < 0 then
  local entry = try('GET', KEYS[first + 1])
  if not entry then
    replies, ARGV[5] = {false, shared}, nil
  elseif type(entry) == 'string' and #entry <= -ARGV[5] and try('HDEL', KEYS[2 - first], '') == 0 then -- see primary.lua
    return {entry, shared}
  end
end

-- fetch.lua: for each key, returns its entry, or grants its load lock, or says who has that.
-- This part is all that hits need. For the rest the script goes on, through lock.lua, in claim.lua.
-- KEYS  the ledger (left out on Cluster), then for each key: its entry, its lock
-- ARGV  1 the mode: peek (claim nothing), load, or refresh (respect the backoff after a failure),
--       2 '1' if the cache has tags, 3 the lease in ms, 4 a nonce, then for each key or for none:
--       "<failure limit> <print>": a limit of 0 is none, and an entry that starts as print does,
--       after its '=', counts as missing
-- Reply for each key: the entry, 0 (missing), {1, token} (granted), {2, token, ms left, failures}
--       (held), {3} (too many failures), {4} (refreshes are backing off), or an error;
--       then "<Redis's time: seconds> <microseconds>", and with a ledger " <epoch> <newest tag record>"

local call, try = redis.call, redis.pcall
local first = #KEYS % 2 -- keys before the first entry
local count = (#KEYS - first) / 2
local time = call('TIME')

local shared
if first == 0 then
  -- A Cluster node that has become a replica runs the scripts of a ReadOnly client without
  -- redirecting them. A write that changes nothing makes it refuse.
  local refusal = try('HDEL', KEYS[2], '')
  if type(refusal) == 'table' and refusal.err and not string.find(refusal.err, 'WRONGTYPE') then return refusal end
  shared = time[1] .. ' ' .. time[2]
else
  local epoch = try('HGET', KEYS[1], 'epoch')
  if type(epoch) ~= 'string' then epoch = false end
  local marked = epoch and ARGV[2] == '1' and call('HGET', KEYS[1], 'marked')
  shared = time[1] .. ' ' .. time[2] .. ' ' .. (epoch or '0') .. ' ' .. (marked or '0')
end

local names = {}
for i = 1, count do names[i] = KEYS[first + 2 * i - 1] end
local replies = call('MGET', unpack(names)) -- a key of another type reads as missing
replies[count + 1] = shared

local settled = #ARGV == 4
for i = 1, count do settled = settled and replies[i] end
if settled then return replies end

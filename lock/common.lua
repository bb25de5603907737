-- common.lua: the start of every kind's script.
-- KEYS  1 the lock, 2 the latch of this acquisition, then the kind's own
-- ARGV  1 the operation, 2 the owner, 3 milliseconds, 4 one more, and for all that publish:
--       5 the channel, 6 '1' to publish on the sharded channel too,
--       7 '1' to say on "<channel>:corral" that the next message on the channel is Corral's
--   acquire  3 is the lease, 4 the kind's own.
--            Reply the fencing token as a string, or '0'; if it is taken, the ms until it may be free, or below 0.
--   release  3 is how long the lock is to stay taken, 4 the latch's life. To offer the lock to a waiter:
--            8 that heir, 9 its lease, 10 the channel that Corral's listeners are counted on; its latch ends KEYS.
--            Reply the subscribers told, NOT_HELD if the owner did not hold it, or what the heir's acquire would
--   force    4 is the latch's life. Reply the subscribers told, or NOT_HELD
--   peek     Reply the ms left, -1 if it has no expiry, or NOT_HELD
--   tidy     wakes the waiters if the lock is free. It follows the end of HoldAtLeast, and a release that has
--            replied {its reply, key, ...}, with those keys added. A second release always replies so.
--            Reply the subscribers told, or {0, more keys ...}
-- The usual replies are never tables, which cost Redis as much as a command.
-- The latch records that an acquisition is over. A late copy of its acquire then takes
-- nothing, and a second release or force says what the first one found.

local call, try = redis.call, redis.pcall
local LOCK, LATCH, NOT_HELD = KEYS[1], KEYS[2], -2
local operation, owner, ms, extra, channel = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5]
local heir, heirsLatch = ARGV[8], ARGV[8] and table.remove(KEYS)

local over = call('GET', LATCH)
if over or operation == 'peek' then
  local refusal = writeRefusal(LATCH)
  if refusal then return refusal end
  local first = over == '1' and 0 or NOT_HELD
  if over and operation ~= 'tidy' then return operation == 'release' and {first} or first end
end

-- Every acquire that fails returns through this.
local function taken(left) return writeRefusal(LATCH) or left end

-- A user without channel rights must still be able to unlock.
local function publish(to, payload)
  if ARGV[7] == '1' and to == channel then publish(channel .. ':corral', '') end
  local told = announce(to, payload)
  if ARGV[6] == '1' then told = math.max(told, tonumber(try('SPUBLISH', to, payload)) or 0) end
  return told
end

-- Reports whether the lock may go to a waiter unannounced: no listener but those on ours, if given, would miss it.
local function mayHandOver(ours)
  if ARGV[6] == '1' or heir and call('EXISTS', heirsLatch) == 1 then return false end -- a Cluster node counts only its own
  local counts = try('PUBSUB', 'NUMSUB', channel, ours or channel)
  return type(counts) == 'table' and counts[4] and counts[2] <= (ours and counts[4] or 0)
end

-- Ends a hold on key, now or when HoldAtLeast is over.
local function free(key)
  if ms == '0' then call('DEL', key) else call('PEXPIRE', key, ms) end
end

-- Every release and force returns through this.
local function latch(reply)
  local set = try('SET', LATCH, reply == NOT_HELD and '0' or '1', 'PX', extra)
  return type(set) == 'table' and set.err and writeRefusal(LATCH) or reply
end

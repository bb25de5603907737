-- common.lua: the start of every kind's script.
-- KEYS  1 the lock, 2 the latch of this acquisition, then the kind's own
-- ARGV  1 the operation, 2 the owner, 3 milliseconds, 4 one more, and for release and force:
--       5 the channel, 6 '1' to publish on the sharded channel too
--   acquire  3 is the lease, 4 the kind's own.
--            Reply the fencing token as a string, or '0'; if it is taken, the ms until it may be free, or below 0
--   release  3 is how long the lock is to stay taken, 4 the latch's life.
--            Reply the subscribers told, or NOT_HELD if the owner did not hold it
--   force    4 is the latch's life. Reply the subscribers told, or NOT_HELD
--   peek     Reply the ms left, -1 if it has no expiry, or NOT_HELD
-- Replies are never tables, which cost Redis as much as a command.
-- The latch records that an acquisition is over. A late copy of its acquire then takes
-- nothing, and a second release or force says what the first one found.

local call, try = redis.call, redis.pcall
local LOCK, LATCH, NOT_HELD = KEYS[1], KEYS[2], -2
local operation, owner, ms, extra, channel = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5]

local over = call('GET', LATCH)
if over then return over == '1' and 0 or NOT_HELD end

-- A user without channel rights must still be able to unlock.
local function publish(to, payload)
  local told = tonumber(try('PUBLISH', to, payload)) or 0
  if ARGV[6] then told = math.max(told, tonumber(try('SPUBLISH', to, payload)) or 0) end
  return told
end

-- Ends a hold on key, now or when HoldAtLeast is over.
local function free(key)
  if ms == '0' then call('DEL', key) else call('PEXPIRE', key, ms) end
end

-- Every release and force returns through this.
local function latch(reply)
  try('SET', LATCH, reply == NOT_HELD and '0' or '1', 'PX', extra)
  return reply
end

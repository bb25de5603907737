-- common.lua: what the scripts of all lock kinds share.
-- KEYS  1 the lock, 2 the latch of this acquisition, then the kind's own
-- ARGV  1 the operation, 2 '1' to publish on the sharded channel too, 3 the channel, 4 the owner,
--       5 milliseconds, 6 one more, by operation:
--   acquire  5 is the lease.          Reply {1, fencing token or 0}, or {0, ms until it may be free or -1}
--   release  5 is how long the lock is to stay taken, 6 the latch's life.
--                                     Reply {1 if the owner held it else 0, subscribers told}
--   force    6 is the latch's life.   Reply {1 if it was held else 0, subscribers told}
--   peek                              Reply {1 if it is held else 0, ms left or -1}
-- The latch records that an acquisition is over. A late copy of its acquire then takes
-- nothing, and a second release or force gives the first one's reply.

local LOCK, LATCH = KEYS[1], KEYS[2]
local channel, owner, ms, extra = ARGV[3], ARGV[4], ARGV[5], ARGV[6]

-- A user without channel rights must still be able to unlock.
local function publish(to, payload)
  local told = tonumber(redis.pcall('PUBLISH', to, payload)) or 0
  if ARGV[2] == '1' then told = math.max(told, tonumber(redis.pcall('SPUBLISH', to, payload)) or 0) end
  return told
end

local function busy() return {0, redis.call('PTTL', LOCK)} end

local function peek(held) return {held and 1 or 0, redis.call('PTTL', LOCK)} end

-- Ends a hold on key, now or when HoldAtLeast is over.
local function free(key)
  if ms == '0' then redis.call('DEL', key) else redis.call('PEXPIRE', key, ms) end
end

local function run(operations)
  local name = ARGV[1]
  if name == 'peek' then return operations.peek() end
  local over = redis.call('GET', LATCH)
  if over then return {name ~= 'acquire' and tonumber(over) or 0, 0} end
  local reply = operations[name]()
  if name ~= 'acquire' then redis.pcall('SET', LATCH, reply[1], 'PX', extra) end
  return reply
end

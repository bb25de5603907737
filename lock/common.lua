-- common.lua is the first part of every kind's script. It names the keys and arguments, answers a
-- repeated command, and defines the helpers that all kinds use. It takes writeRefusal from redisx's
-- primary.lua, and announce from redisx's announce.lua.
--
-- KEYS  1 the lock; 2 the acquisition's idempotency key; then the kind's own keys
-- ARGV  as named below. An acquire leaves out the last arguments if its kind does not use them.
-- Reply depends on the operation. The usual replies avoid tables, which cost as much as a command.
--   acquire  The fencing token as a string, or NO_TOKEN. If the lock is taken, a number: the ms
--            until it may be free, which is negative if that is unknown.
--   release  The number of subscribers notified, or NOT_HELD. After a hand-over, the string that
--            the next waiter's acquire would return. If a cleanup must follow, {one of those
--            numbers, the extra keys that the cleanup needs...}.
--   force    The number of subscribers notified, or NOT_HELD.
--   peek     The lock's PTTL, or NOT_HELD.
--   cleanup  Wakes the waiters if the lock is free. The number of subscribers notified, or
--            {that number, more keys that it needs...}.

local call, try = redis.call, redis.pcall
local LOCK, IDEMPOTENCY_KEY = KEYS[1], KEYS[2]
local operation, owner = ARGV[1], ARGV[2]
-- An acquire passes the lease and an option that each kind defines. The other operations pass how
-- long the lock must stay taken (HoldAtLeast), and the TTL of the idempotency key.
local leaseMs, acquireOption = ARGV[3], ARGV[4]
local keepMs, idempotencyMs = ARGV[3], ARGV[4]
local channel, alsoSharded, signed = ARGV[5], ARGV[6] == '1', ARGV[7] == '1'
-- A release that offers a hand-over names the next waiter, whose idempotency key is the last key.
local nextOwner, nextLeaseMs, listenersChannel = ARGV[8], ARGV[9], ARGV[10]
local NEXT_IDEMPOTENCY_KEY = nextOwner and table.remove(KEYS)

local NOT_HELD, NO_TOKEN = -2, '0'
local NO_KEY = -2 -- PTTL returns this for a key that does not exist.
local UNLOCKED = '0' -- Redisson's waiters expect this message after a release.
local WAS_HELD, WAS_NOT_HELD = '1', '0' -- The idempotency key holds one of these.

-- The idempotency key records that an acquisition is over. A late copy of its acquire then takes
-- nothing, and a repeated release or force reports what the first one found. A repeated release
-- also asks for a cleanup, in case the lost reply did.
local outcome = call('GET', IDEMPOTENCY_KEY)
if outcome or operation == 'peek' then
  local refusal = writeRefusal(IDEMPOTENCY_KEY)
  if refusal then return refusal end
  local reply = outcome == WAS_HELD and 0 or NOT_HELD
  if outcome and operation == 'release' then return {reply} end
  if outcome and operation ~= 'cleanup' then return reply end
end

-- Returns the reply to a failed acquire, or an error if this server is no longer the primary.
local function taken(freeInMs) return writeRefusal(IDEMPOTENCY_KEY) or freeInMs end

-- Publishes a message, and returns how many subscribers received it. It never fails, because a user
-- without channel rights must still be able to unlock. An empty message on '<channel>:corral' is a
-- signature: it shows that the release which follows is Corral's, and not Java's.
local function publish(to, message)
  if signed and to == channel then publish(channel .. ':corral', '') end
  local notified = announce(to, message)
  if not alsoSharded then return notified end
  return math.max(notified, tonumber(try('SPUBLISH', to, message)) or 0)
end

-- Reports whether the lock may go to the next waiter with no message. That waiter must not have
-- given up, and every subscriber to the channel must be Corral's, since Java's would sleep on.
local function mayHandOver()
  if not nextOwner or call('EXISTS', NEXT_IDEMPOTENCY_KEY) == 1 then return false end
  local counts = try('PUBSUB', 'NUMSUB', channel, listenersChannel)
  if type(counts) ~= 'table' then return false end
  local subscribers, corralSubscribers = counts[2], counts[4]
  return corralSubscribers and subscribers <= corralSubscribers
end

-- Frees the lock, either now or when HoldAtLeast is over.
local function free()
  if keepMs == '0' then return call('DEL', LOCK) end
  call('PEXPIRE', LOCK, keepMs)
end

-- Sets the idempotency key, and returns reply. Every release and force ends with this.
local function finish(reply)
  local set = try('SET', IDEMPOTENCY_KEY, reply == NOT_HELD and WAS_NOT_HELD or WAS_HELD, 'PX', idempotencyMs)
  local failed = type(set) == 'table' and set.err
  return failed and writeRefusal(IDEMPOTENCY_KEY) or reply
end

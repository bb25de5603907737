-- fair.lua: Redisson's fair lock: the same hash, behind a queue.
-- KEYS  3 the queue, 4 Redisson's deadlines, 5 the deadlines of Go waiters
-- ARGV  4, for acquire: 'join', 'stay' (it has queued before), or none (do not queue).
-- A waiter listens on the channel, a colon and its owner. The rest: common.lua.

local QUEUE, DEADLINES, ALIVE = KEYS[3], KEYS[4], KEYS[5]
local ALLOWANCE, JAVA_ALLOWANCE = 5000, 300000
local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function score(key, waiter) return tonumber(call('ZSCORE', key, waiter) or '') end

local function dequeue(waiter)
  call('LREM', QUEUE, 1, waiter)
  call('ZREM', DEADLINES, waiter)
  call('ZREM', ALIVE, waiter)
end

-- Drops dead waiters from the front, and returns the first live one.
local function head()
  while true do
    local waiter = call('LINDEX', QUEUE, 0)
    if not waiter then
      call('DEL', ALIVE) -- Java drops waiters without knowing of this key
      return nil
    end
    if waiter == owner or (score(ALIVE, waiter) or score(DEADLINES, waiter) or 0) > now then return waiter end
    dequeue(waiter)
  end
end

-- Each Java waiter, as it leaves, lowers the deadlines behind it by its own allowance.
local function loweredBy()
  if call('LLEN', QUEUE) == call('ZCOUNT', ALIVE, now, '+inf') then return 0 end
  local total, left = 0, math.max(call('PTTL', LOCK), 0)
  for _, waiter in ipairs(call('LRANGE', QUEUE, 0, -1)) do
    if waiter == owner then break end
    if not score(ALIVE, waiter) then
      total = math.max(total + JAVA_ALLOWANCE, (score(DEADLINES, waiter) or 0) - now - left)
    end
  end
  return total
end

-- A live waiter comes by every second to push its deadline on.
local function enqueue()
  if not score(DEADLINES, owner) then
    -- Only the head is ever dropped, so that is where a waiter that was belongs.
    call(extra == 'stay' and 'LPUSH' or 'RPUSH', QUEUE, owner)
  end
  call('ZADD', ALIVE, string.format('%.0f', now + ALLOWANCE), owner)
  call('ZADD', DEADLINES, string.format('%.0f', now + ALLOWANCE + loweredBy()), owner)
end

if operation == 'acquire' then
  if call('HEXISTS', LOCK, owner) == 0 then
    local first = head()
    if call('EXISTS', LOCK) == 1 or first and first ~= owner then
      if extra then enqueue() end
      return math.max(call('PTTL', LOCK), -1)
    end
    if first then dequeue(owner) end
    call('HSET', LOCK, owner, '1')
  end
  call('PEXPIRE', LOCK, ms)
  return '0'
end

if operation == 'peek' then return call('HLEN', LOCK) > 0 and call('PTTL', LOCK) or NOT_HELD end

local held = (operation == 'release' and try('HEXISTS', LOCK, owner) == 1) or (operation == 'force' and call('HLEN', LOCK) > 0)
if held then free(LOCK) else dequeue(owner) end
local waiter = (held or call('EXISTS', LOCK) == 0) and head()
if waiter then publish(channel .. ':' .. waiter, '0') end
return latch(held and 0 or NOT_HELD)

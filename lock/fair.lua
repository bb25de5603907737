-- fair.lua: Redisson's fair lock: the same hash, behind a queue.
-- KEYS  3 the queue, 4 Redisson's deadlines, 5 the deadlines of Go waiters
-- ARGV  6, for acquire: 'try' (do not queue), 'join', or 'stay' (it has queued before).
-- A waiter listens on the channel, a colon and its owner. The rest: common.lua.

local QUEUE, DEADLINES, ALIVE = KEYS[3], KEYS[4], KEYS[5]
local ALLOWANCE, JAVA_ALLOWANCE = 5000, 300000
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function score(key, waiter) return tonumber(redis.call('ZSCORE', key, waiter) or '') end

local function dequeue(waiter)
  redis.call('LREM', QUEUE, 1, waiter)
  redis.call('ZREM', DEADLINES, waiter)
  redis.call('ZREM', ALIVE, waiter)
end

-- Drops dead waiters from the front, and returns the first live one.
local function head()
  while true do
    local waiter = redis.call('LINDEX', QUEUE, 0)
    if not waiter then
      redis.call('DEL', ALIVE) -- Java drops waiters without knowing of this key
      return nil
    end
    if waiter == owner or (score(ALIVE, waiter) or score(DEADLINES, waiter) or 0) > now then return waiter end
    dequeue(waiter)
  end
end

local function wakeHead()
  local waiter = head()
  if waiter then publish(channel .. ':' .. waiter, '0') end
  return 0
end

-- Each Java waiter, as it leaves, lowers the deadlines behind it by its own allowance.
local function loweredBy()
  if redis.call('LLEN', QUEUE) == redis.call('ZCOUNT', ALIVE, now, '+inf') then return 0 end
  local total, left = 0, math.max(redis.call('PTTL', LOCK), 0)
  for _, waiter in ipairs(redis.call('LRANGE', QUEUE, 0, -1)) do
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
    redis.call(extra == 'stay' and 'LPUSH' or 'RPUSH', QUEUE, owner)
  end
  redis.call('ZADD', ALIVE, string.format('%.0f', now + ALLOWANCE), owner)
  redis.call('ZADD', DEADLINES, string.format('%.0f', now + ALLOWANCE + loweredBy()), owner)
end

return run {
  acquire = function()
    if redis.call('HEXISTS', LOCK, owner) == 0 then
      local first = head()
      if redis.call('EXISTS', LOCK) == 1 or first and first ~= owner then
        if extra ~= 'try' then enqueue() end
        return {0, math.max(redis.call('PTTL', LOCK), -1)}
      end
      if first then dequeue(owner) end
      redis.call('HSET', LOCK, owner, 1)
    end
    redis.call('PEXPIRE', LOCK, ms)
    return {1, 0}
  end,
  release = function()
    local held = redis.pcall('HEXISTS', LOCK, owner) == 1
    if held then free(LOCK) else dequeue(owner) end
    if held or redis.call('EXISTS', LOCK) == 0 then wakeHead() end
    return {held and 1 or 0, 0}
  end,
  force = function()
    if redis.call('HLEN', LOCK) == 0 then return {0, 0} end
    redis.call('DEL', LOCK)
    return {1, wakeHead()}
  end,
  peek = function() return peek(redis.call('HLEN', LOCK) > 0) end,
}

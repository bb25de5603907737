-- holders.lua: what the two sides of Redisson's read-write lock share. The lock is a hash of its mode and
-- its holders, with a marker key for each read hold that carries that hold's own lease.
-- KEYS  3 when each of our holds ends, which Java cannot change, and which spares a release the markers;
--       4 the writer that waits for readers; then markers. Arguments and replies: common.lua.

local ENDS, WANTED = KEYS[3], KEYS[4]
local SLACK = 100 -- ms by which the lock may outlast its holders
local mode = try('HGET', LOCK, 'mode')
if type(mode) == 'table' then return operation == 'release' and latch(NOT_HELD) or mode end

local function now()
  local time = call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- Returns when the last of our holds ends, or 0; nil under an older ACL, where markers must do.
local function lastEnd()
  local last = try('ZRANGE', ENDS, -1, -1, 'WITHSCORES')
  if last.err then return nil end
  if not last[1] then return 0 end
  if call('HEXISTS', LOCK, last[1]) == 1 then return tonumber(last[2]) end
  call('DEL', ENDS) -- of a lock that has expired or was forced
  return 0
end

-- Notes that the owner's hold ends in ms, and makes the lock last that long.
local function holdFor()
  local left = call('PTTL', LOCK)
  if left < tonumber(ms) then call('PEXPIRE', LOCK, ms) end
  local last = lastEnd()
  if not last then return end
  local at = now()
  call('ZADD', ENDS, string.format('%.0f', at + ms), owner)
  -- Java may have cut the lock's expiry short, so that alone does not say how long ENDS is needed.
  call('PEXPIRE', ENDS, string.format('%.0f', math.max(left, ms + 0, last - at)))
end

-- Forgets our holds that have ended. Returns true if the writer's was one.
local function forgetEnded(at)
  local ended, opened = call('ZCOUNT', ENDS, '-inf', string.format('%.0f', at)), false
  for _, holder in ipairs(ended > 0 and try('ZRANGE', ENDS, 0, ended - 1) or {}) do
    call('ZREM', ENDS, holder)
    opened = call('HDEL', LOCK, holder) == 1 and string.sub(holder, -6) == ':write' or opened
  end
  if opened then
    mode = 'read'
    call('HSET', LOCK, 'mode', mode)
  end
  return opened
end

-- Returns how long the readers of other programs stay, and forgets those that have ended. Then the
-- markers that it needs for that and may not touch, as they are not in KEYS.
local function otherReaders()
  local tag = string.sub(channel, #'redisson_rwlock:' + 1)
  local holders, longest, ours, declared, needed = call('HGETALL', LOCK), 0, {mode = true}, {}, {}
  for _, holder in ipairs(try('ZRANGE', ENDS, 0, -1)) do ours[holder] = true end
  for i = 5, #KEYS do declared[KEYS[i]] = true end
  for i = 1, #holders, 2 do
    if not ours[holders[i]] then
      local left, before = 0, #needed
      for hold = 1, tonumber(holders[i + 1]) or 0 do
        local marker = tag .. ':' .. holders[i] .. ':rwlock_timeout:' .. hold
        if declared[marker] then left = math.max(left, call('PTTL', marker)) else needed[#needed + 1] = marker end
      end
      if left == 0 and #needed == before then call('HDEL', LOCK, holders[i]) end
      longest = math.max(longest, left)
    end
  end
  return longest, needed[1] and needed
end

-- Makes the lock last as long as its holders, once one has left that had own ms to go, if known. Returns
-- what to tell the waiters, if they can now enter sooner, and any markers that it lacks.
local function settle(own)
  local at = now()
  local news = forgetEnded(at) and '1' or nil
  local last = lastEnd()
  local longest, left = (last or 0) - at, call('PTTL', LOCK)
  if longest > 0 and left > 0 and (longest >= left - SLACK or own and own < left - SLACK) then return news end
  if call('HLEN', LOCK) - 1 > (last and call('ZCOUNT', ENDS, '-inf', '+inf') or 0) then
    if mode == 'write' then return news end
    local others, needed = otherReaders()
    if needed then return news, needed end
    longest = math.max(longest, others)
  end
  if longest <= 0 then
    call('DEL', LOCK)
  elseif math.abs(longest - left) > SLACK or left < 0 then
    call('PEXPIRE', LOCK, string.format('%.0f', longest))
  else
    return news
  end
  return news or '0'
end

local function asking(reply, needed)
  if not needed then return reply end
  table.insert(needed, 1, reply)
  return needed
end

if operation == 'tidy' then
  local news, needed = '1', nil
  if mode then news, needed = settle() end
  return asking(news and publish(channel, news) or 0, needed)
end

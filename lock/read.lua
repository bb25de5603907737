-- read.lua: the read side of Redisson's read-write lock: a hash of its mode and its holders,
-- with a marker key for each read hold that carries that hold's own lease.
-- KEYS  3 this hold's marker
-- ARGV  6, for acquire: the owner of a write hold that the caller has, or ''. The rest: common.lua.

local MARKER = KEYS[3]
local mode = redis.call('HGET', LOCK, 'mode')

-- Also forgets the readers whose leases have ended.
local function longestReadLease()
  local tag = string.sub(MARKER, 1, #MARKER - #owner - #':rwlock_timeout:1')
  local holders, longest = redis.call('HGETALL', LOCK), 0
  for i = 1, #holders, 2 do
    local left = 0
    for hold = 1, tonumber(holders[i + 1]) or 0 do
      left = math.max(left, redis.call('PTTL', tag .. holders[i] .. ':rwlock_timeout:' .. hold))
    end
    if left == 0 and holders[i] ~= 'mode' then redis.call('HDEL', LOCK, holders[i]) end
    longest = math.max(longest, left)
  end
  return longest
end

return run {
  acquire = function()
    if redis.call('EXISTS', LOCK) == 0 then
      redis.call('HSET', LOCK, 'mode', 'read')
    elseif mode ~= 'read' and redis.call('HEXISTS', LOCK, extra .. ':write') == 0 then
      return busy()
    end
    redis.call('HSET', LOCK, owner, 1)
    redis.call('SET', MARKER, 1, 'PX', ms)
    if redis.call('PTTL', LOCK) < tonumber(ms) then redis.call('PEXPIRE', LOCK, ms) end
    return {1, 0}
  end,
  release = function()
    if redis.call('HEXISTS', LOCK, owner) == 0 then return {0, 0} end
    local held = redis.call('EXISTS', MARKER)
    free(MARKER)
    if ms == '0' then redis.call('HDEL', LOCK, owner) end
    if mode == 'write' then return {held, 0} end
    local longest = longestReadLease()
    if longest > 0 then
      redis.call('PEXPIRE', LOCK, longest)
      return {held, 0}
    end
    redis.call('DEL', LOCK)
    return {held, publish(channel, '0')}
  end,
  force = function()
    if mode ~= 'read' then return {0, 0} end
    redis.call('DEL', LOCK)
    return {1, publish(channel, '0')}
  end,
  peek = function() return peek(mode == 'read' or mode == 'write' and redis.call('HLEN', LOCK) > 2) end,
}

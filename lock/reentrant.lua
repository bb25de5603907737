-- reentrant.lua: Redisson's lock, a hash of one owner and its count, which is always 1 here.
-- KEYS  3 the fencing counter, for a fenced lock. The rest: common.lua.

return run {
  acquire = function()
    local token = 0
    if redis.call('HLEN', LOCK) == 0 then
      if KEYS[3] then redis.call('INCR', KEYS[3]) end
      redis.call('HSET', LOCK, owner, 1)
    elseif redis.call('HEXISTS', LOCK, owner) == 0 then
      return busy()
    end
    redis.call('PEXPIRE', LOCK, ms)
    if KEYS[3] then token = redis.call('GET', KEYS[3]) end -- as text: Lua would round it
    return {1, token}
  end,
  release = function()
    if redis.pcall('HEXISTS', LOCK, owner) ~= 1 then return {0, 0} end
    free(LOCK)
    return {1, publish(channel, '0')}
  end,
  force = function()
    if redis.call('HLEN', LOCK) == 0 then return {0, 0} end
    redis.call('DEL', LOCK)
    return {1, publish(channel, '0')}
  end,
  peek = function() return peek(redis.call('HLEN', LOCK) > 0) end,
}

-- write.lua: the write side of Redisson's read-write lock. Its owner ends in ':write'.
-- Keys, arguments and replies: common.lua.

return run {
  acquire = function()
    if redis.call('HLEN', LOCK) == 0 then
      redis.call('HSET', LOCK, 'mode', 'write', owner, 1)
    elseif redis.call('HEXISTS', LOCK, owner) == 0 then
      return busy()
    end
    redis.call('PEXPIRE', LOCK, ms)
    return {1, 0}
  end,
  release = function()
    if redis.pcall('HEXISTS', LOCK, owner) ~= 1 then return {0, 0} end
    if redis.call('HLEN', LOCK) == 2 then
      free(LOCK)
    elseif ms == '0' then -- the writer has taken read holds, which stay
      redis.call('HDEL', LOCK, owner)
      redis.call('HSET', LOCK, 'mode', 'read')
    end
    return {1, publish(channel, '1')}
  end,
  force = function()
    if redis.call('HGET', LOCK, 'mode') ~= 'write' then return {0, 0} end
    redis.call('DEL', LOCK)
    return {1, publish(channel, '1')}
  end,
  peek = function() return peek(redis.call('HGET', LOCK, 'mode') == 'write') end,
}

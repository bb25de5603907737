-- simple.lua: a lock that is a string holding its owner. Keys, arguments and replies: common.lua.

return run {
  acquire = function()
    if redis.call('SET', LOCK, owner, 'NX', 'PX', ms) then return {1, 0} end
    if redis.call('GET', LOCK) ~= owner then return busy() end
    redis.call('PEXPIRE', LOCK, ms)
    return {1, 0}
  end,
  release = function()
    if redis.pcall('GET', LOCK) ~= owner then return {0, 0} end
    free(LOCK)
    return {1, publish(channel, '0')}
  end,
  force = function()
    if not redis.call('GET', LOCK) then return {0, 0} end
    redis.call('DEL', LOCK)
    return {1, publish(channel, '0')}
  end,
  peek = function() return peek(redis.call('GET', LOCK)) end,
}

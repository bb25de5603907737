-- write.lua: the write side of Redisson's read-write lock. Its owner ends in ':write'.
-- Keys, arguments and replies: common.lua.

if operation == 'acquire' then
  if call('HLEN', LOCK) == 0 then
    call('HSET', LOCK, 'mode', 'write', owner, '1')
  elseif call('HEXISTS', LOCK, owner) == 0 then
    return call('PTTL', LOCK)
  end
  call('PEXPIRE', LOCK, ms)
  return '0'
end

if operation == 'release' then
  if try('HEXISTS', LOCK, owner) ~= 1 then return latch(NOT_HELD) end
  if call('HLEN', LOCK) == 2 then
    free(LOCK)
  elseif ms == '0' then -- the writer has taken read holds, which stay
    call('HDEL', LOCK, owner)
    call('HSET', LOCK, 'mode', 'read')
  end
  return latch(publish(channel, '1'))
end

local held = call('HGET', LOCK, 'mode') == 'write'
if operation == 'peek' then return held and call('PTTL', LOCK) or NOT_HELD end

-- force
if not held then return latch(NOT_HELD) end
call('DEL', LOCK)
return latch(publish(channel, '1'))

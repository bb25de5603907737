-- write.lua: the write side of Redisson's read-write lock (holders.lua). Its owner ends in ':write'.
-- ARGV  4, for acquire: for how many ms new readers are to give way, if at all. The rest: common.lua.

if operation == 'acquire' then
  if not mode and call('EXISTS', LOCK) == 0 then
    call('HSET', LOCK, 'mode', 'write', owner, '1')
    call('DEL', WANTED) -- those who gave way compete again after this writer
  elseif call('HEXISTS', LOCK, owner) == 0 then
    if extra and mode == 'read' then try('SET', WANTED, owner, 'PX', extra) end
    return taken(call('PTTL', LOCK))
  end
  if call('PTTL', LOCK) < tonumber(ms) then call('PEXPIRE', LOCK, ms) end -- a late copy must not cut its read holds short
  return '0'
end

if operation == 'release' then
  if call('HEXISTS', LOCK, owner) == 0 then
    if try('GET', WANTED) == owner then
      call('DEL', WANTED)
      publish(channel, '1')
    end
    return latch(NOT_HELD)
  end
  local _, needed
  if call('HLEN', LOCK) == 2 then
    free(LOCK)
  else -- the writer has taken read holds, which stay
    if ms == '0' then
      mode = 'read'
      call('HDEL', LOCK, owner)
      call('HSET', LOCK, 'mode', mode)
    else
      holdFor()
    end
    _, needed = settle()
  end
  return asking(latch(publish(channel, '1')), needed)
end

if operation == 'peek' then return mode == 'write' and call('PTTL', LOCK) or NOT_HELD end

-- force
if mode ~= 'write' then return latch(NOT_HELD) end
call('DEL', LOCK, ENDS)
return latch(publish(channel, '1'))

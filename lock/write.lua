-- write.lua implements the write side of Redisson's read-write lock. Its owner ends in ':write'.
-- It is appended to common.lua (the keys, the other arguments and the replies; taken(), publish(),
-- free() and finish()) and readwrite.lua (mode, WANTED and the other names).
-- ARGV  4, for acquire: the ms for which new readers must give way if this try fails, if any

if operation == 'acquire' then
  local wantedMs = acquireOption
  if not mode and call('EXISTS', LOCK) == 0 then
    call('HSET', LOCK, 'mode', 'write', owner, '1')
    call('DEL', WANTED) -- The readers that gave way compete again after this writer.
  elseif call('HEXISTS', LOCK, owner) == 0 then
    if wantedMs and mode == 'read' then try('SET', WANTED, owner, 'PX', wantedMs) end
    return taken(call('PTTL', LOCK))
  end
  -- The TTL only grows, so that a late copy of this try cannot cut the writer's read holds short.
  if call('PTTL', LOCK) < tonumber(leaseMs) then call('PEXPIRE', LOCK, leaseMs) end
  return NO_TOKEN
end

if operation == 'release' then
  if call('HEXISTS', LOCK, owner) == 0 then
    if try('GET', WANTED) == owner then -- The owner is a waiting writer that gives up.
      call('DEL', WANTED)
      publish(channel, READERS_MAY_ENTER)
    end
    return finish(NOT_HELD)
  end
  if call('HLEN', LOCK) == 2 then -- The hash has only the mode and the writer.
    free()
    return finish(publish(channel, READERS_MAY_ENTER))
  end

  -- The writer has also taken read holds, which stay.
  if keepMs == '0' then
    mode = 'read'
    call('HDEL', LOCK, owner)
    call('HSET', LOCK, 'mode', mode)
  else
    holdFor(keepMs)
  end
  local _, missing = fitExpiry()
  return withMissing(finish(publish(channel, READERS_MAY_ENTER)), missing)
end

if operation == 'peek' then return mode == 'write' and call('PTTL', LOCK) or NOT_HELD end

-- The remaining operation is force.
if mode ~= 'write' then return finish(NOT_HELD) end
call('DEL', LOCK, ENDS)
return finish(publish(channel, READERS_MAY_ENTER))

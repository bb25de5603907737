-- read.lua: the read side of Redisson's read-write lock (holders.lua).
-- KEYS  5 this hold's marker
-- ARGV  4, for acquire: the owner of a write hold that the caller has, 'insist', or ''. With the last, the
--       reader gives way to a writer that waits. The rest: common.lua.

local MARKER = KEYS[5]

if operation == 'acquire' then
  if mode == 'write' and forgetEnded(now()) then publish(channel, '1') end -- its own tidy may have failed
  if mode ~= 'read' and call('EXISTS', LOCK) == 1 and not (extra ~= '' and call('HEXISTS', LOCK, extra .. ':write') == 1) then
    return taken(call('PTTL', LOCK))
  end
  local wanted = extra ~= '' and 0 or call('PTTL', WANTED)
  if wanted > 0 and call('HEXISTS', LOCK, owner) == 0 then return taken(wanted) end
  call('HSET', LOCK, 'mode', mode or 'read', owner, '1')
  call('SET', MARKER, '1', 'PX', ms)
  holdFor()
  return '0'
end

if operation == 'release' then
  local own = call('PTTL', MARKER)
  if own == -2 then -- a Java reader's renewal may have made the marker expire before the hold
    local left = (call('ZSCORE', ENDS, owner) or 0) - now()
    if left > 0 then own = left end
  end
  if ms == '0' then
    if call('HDEL', LOCK, owner) == 0 then return latch(NOT_HELD) end
    call('DEL', MARKER)
    call('ZREM', ENDS, owner)
  else
    if call('HEXISTS', LOCK, owner) == 0 then return latch(NOT_HELD) end
    call('SET', MARKER, '1', 'PX', ms)
    holdFor()
  end
  local news, needed = settle(own >= 0 and own)
  local told = news and publish(channel, news) or 0
  return asking(latch(own ~= -2 and told or NOT_HELD), needed)
end

if operation == 'peek' then
  return (mode == 'read' or mode == 'write' and call('HLEN', LOCK) > 2) and call('PTTL', LOCK) or NOT_HELD
end

-- force
if mode ~= 'read' then return latch(NOT_HELD) end
call('DEL', LOCK, ENDS)
return latch(publish(channel, '0'))

-- reentrant.lua: Redisson's lock, a hash of one owner and its count, which is always 1 here.
-- KEYS  3 the fencing counter, for a fenced lock
-- ARGV  4, for acquire: a number that a new token must exceed, if any. The rest: common.lua.

local COUNTER = KEYS[3]

if operation == 'acquire' then
  if call('HLEN', LOCK) == 0 then
    if COUNTER then
      local last = extra and (call('GET', COUNTER) or '0') -- tokens stay text: Lua would round them
      if last and (#last < #extra or #last == #extra and last < extra) then call('SET', COUNTER, extra) end
      call('INCR', COUNTER)
    end
    call('HSET', LOCK, owner, '1')
  elseif call('HEXISTS', LOCK, owner) == 0 then
    return taken(call('PTTL', LOCK))
  end
  call('PEXPIRE', LOCK, ms)
  return COUNTER and call('GET', COUNTER) or '0'
end

if operation == 'peek' then return call('HLEN', LOCK) > 0 and call('PTTL', LOCK) or NOT_HELD end

if operation == 'tidy' then return call('EXISTS', LOCK) == 0 and publish(channel, '0') or 0 end

if operation == 'release' and ms == '0' then
  if try('HDEL', LOCK, owner) ~= 1 then return latch(NOT_HELD) end
elseif (operation == 'release' and try('HEXISTS', LOCK, owner) == 1) or (operation == 'force' and call('HLEN', LOCK) > 0) then
  free(LOCK)
else
  return latch(NOT_HELD)
end
if heir and mayHandOver(ARGV[10]) and call('EXISTS', LOCK) == 0 then
  if COUNTER then call('INCR', COUNTER) end
  call('HSET', LOCK, heir, '1')
  call('PEXPIRE', LOCK, ARGV[9])
  return latch(COUNTER and call('GET', COUNTER) or '0')
end
return latch(publish(channel, '0'))

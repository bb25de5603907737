-- reentrant.lua implements the Reentrant and Fenced locks. As in Redisson, the lock is a hash of
-- one owner and its re-entry count. Corral counts re-entries in the process, and always stores 1.
-- It is appended to common.lua, which describes and names the other keys and arguments and the
-- replies, and defines the functions taken(), publish(), mayHandOver(), free() and finish().
-- KEYS  3 the fencing counter, for a Fenced lock only
-- ARGV  4, for acquire: a number that a new token must exceed, if any

local COUNTER, tokenAbove = KEYS[3], acquireOption

if operation == 'acquire' then
  if call('HLEN', LOCK) == 0 then
    if tokenAbove then
      -- Tokens are compared as text, because Lua's numbers would round them.
      local last = call('GET', COUNTER) or '0'
      if #last < #tokenAbove or (#last == #tokenAbove and last < tokenAbove) then call('SET', COUNTER, tokenAbove) end
    end
    if COUNTER then call('INCR', COUNTER) end
    call('HSET', LOCK, owner, '1')
  elseif call('HEXISTS', LOCK, owner) == 0 then
    return taken(call('PTTL', LOCK))
  end
  call('PEXPIRE', LOCK, leaseMs)
  return COUNTER and call('GET', COUNTER) or NO_TOKEN
end

if operation == 'peek' then return call('HLEN', LOCK) > 0 and call('PTTL', LOCK) or NOT_HELD end
if operation == 'cleanup' then return call('EXISTS', LOCK) == 0 and publish(channel, UNLOCKED) or 0 end

if operation == 'release' and keepMs == '0' then
  if try('HDEL', LOCK, owner) ~= 1 then return finish(NOT_HELD) end
else
  if operation == 'release' and try('HEXISTS', LOCK, owner) ~= 1 then return finish(NOT_HELD) end
  if operation == 'force' and call('HLEN', LOCK) == 0 then return finish(NOT_HELD) end
  free()
end
if mayHandOver() and call('EXISTS', LOCK) == 0 then
  if COUNTER then call('INCR', COUNTER) end
  call('HSET', LOCK, nextOwner, '1')
  call('PEXPIRE', LOCK, nextLeaseMs)
  return finish(COUNTER and call('GET', COUNTER) or NO_TOKEN)
end
return finish(publish(channel, UNLOCKED))

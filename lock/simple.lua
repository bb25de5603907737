-- simple.lua implements a Simple lock: a string that holds its owner.
-- It is appended to common.lua, which describes and names the keys, arguments and replies, and
-- defines the functions taken(), publish(), mayHandOver(), free() and finish().

if operation == 'acquire' then
  if call('SET', LOCK, owner, 'NX', 'PX', leaseMs) then return NO_TOKEN end
  if call('GET', LOCK) ~= owner then return taken(call('PTTL', LOCK)) end
  call('PEXPIRE', LOCK, leaseMs) -- An earlier try or a hand-over has given it to this owner.
  return NO_TOKEN
end

if operation == 'peek' then return call('GET', LOCK) and call('PTTL', LOCK) or NOT_HELD end
if operation == 'cleanup' then return call('EXISTS', LOCK) == 0 and publish(channel, UNLOCKED) or 0 end

if operation == 'release' and try('GET', LOCK) ~= owner then return finish(NOT_HELD) end
if operation == 'force' and not call('GET', LOCK) then return finish(NOT_HELD) end
free()
if mayHandOver() then
  call('SET', LOCK, nextOwner, 'PX', nextLeaseMs)
  return finish(NO_TOKEN)
end
return finish(publish(channel, UNLOCKED))

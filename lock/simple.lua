-- simple.lua: a lock that is a string holding its owner. Keys, arguments and replies: common.lua.

if operation == 'acquire' then
  if call('SET', LOCK, owner, 'NX', 'PX', ms) then return '0' end
  if call('GET', LOCK) ~= owner then return taken(call('PTTL', LOCK)) end
  call('PEXPIRE', LOCK, ms)
  return '0'
end

if operation == 'peek' then return call('GET', LOCK) and call('PTTL', LOCK) or NOT_HELD end

if operation == 'tidy' then return call('EXISTS', LOCK) == 0 and publish(channel, '0') or 0 end

if (operation == 'release' and try('GET', LOCK) == owner) or (operation == 'force' and call('GET', LOCK)) then
  free(LOCK)
  if heir and mayHandOver(ARGV[10]) then
    call('SET', LOCK, heir, 'PX', ARGV[9])
    return latch('0')
  end
  return latch(publish(channel, '0'))
end
return latch(NOT_HELD)

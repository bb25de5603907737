-- read.lua: the read side of Redisson's read-write lock: a hash of its mode and its holders,
-- with a marker key for each read hold that carries that hold's own lease.
-- KEYS  3 this hold's marker
-- ARGV  4, for acquire: the owner of a write hold that the caller has, if any. The rest: common.lua.

local MARKER = KEYS[3]
local mode = call('HGET', LOCK, 'mode')

-- Also forgets the readers whose leases have ended.
local function longestReadLease()
  local tag = string.sub(MARKER, 1, #MARKER - #owner - #':rwlock_timeout:1')
  local holders, longest = call('HGETALL', LOCK), 0
  for i = 1, #holders, 2 do
    local left = 0
    for hold = 1, tonumber(holders[i + 1]) or 0 do
      left = math.max(left, call('PTTL', tag .. holders[i] .. ':rwlock_timeout:' .. hold))
    end
    if left == 0 and holders[i] ~= 'mode' then call('HDEL', LOCK, holders[i]) end
    longest = math.max(longest, left)
  end
  return longest
end

if operation == 'acquire' then
  if call('EXISTS', LOCK) == 0 then
    call('HSET', LOCK, 'mode', 'read')
  elseif mode ~= 'read' and not (extra and call('HEXISTS', LOCK, extra .. ':write') == 1) then
    return call('PTTL', LOCK)
  end
  call('HSET', LOCK, owner, '1')
  call('SET', MARKER, '1', 'PX', ms)
  if call('PTTL', LOCK) < tonumber(ms) then call('PEXPIRE', LOCK, ms) end
  return '0'
end

if operation == 'release' then
  if call('HEXISTS', LOCK, owner) == 0 then return latch(NOT_HELD) end
  local held, told = call('EXISTS', MARKER) == 1, 0
  free(MARKER)
  if ms == '0' then call('HDEL', LOCK, owner) end
  if mode ~= 'write' then
    local longest = longestReadLease()
    if longest > 0 then
      call('PEXPIRE', LOCK, longest)
    else
      call('DEL', LOCK)
      told = publish(channel, '0')
    end
  end
  return latch(held and told or NOT_HELD)
end

if operation == 'peek' then
  return (mode == 'read' or mode == 'write' and call('HLEN', LOCK) > 2) and call('PTTL', LOCK) or NOT_HELD
end

-- force
if mode ~= 'read' then return latch(NOT_HELD) end
call('DEL', LOCK)
return latch(publish(channel, '0'))

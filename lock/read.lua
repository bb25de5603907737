-- read.lua implements the read side of Redisson's read-write lock.
-- It is appended to common.lua (the other keys and arguments, and the replies; taken(), publish()
-- and finish()) and readwrite.lua (mode, ENDS, WANTED and the other names).
-- KEYS  5 the marker of this read hold
-- ARGV  4, for acquire: '' to give way to a waiting writer, or 'no-yield' not to. A caller that
--       holds the write side passes that hold's owner, without ':write', and does not give way.

local MARKER = KEYS[FIRST_MARKER]

if operation == 'acquire' then
  local givesWay = acquireOption == ''
  -- A writer's HoldAtLeast may have ended without the cleanup that should follow.
  if mode == 'write' and removeEndedHolds(nowMs()) then publish(channel, READERS_MAY_ENTER) end
  if mode ~= 'read' and call('EXISTS', LOCK) == 1 then
    local callerIsWriter = not givesWay and call('HEXISTS', LOCK, acquireOption .. WRITER_SUFFIX) == 1
    if not callerIsWriter then return taken(call('PTTL', LOCK)) end
  end
  local wantedMs = givesWay and call('PTTL', WANTED) or 0
  if wantedMs > 0 and call('HEXISTS', LOCK, owner) == 0 then return taken(wantedMs) end

  call('HSET', LOCK, 'mode', mode or 'read', owner, '1')
  call('SET', MARKER, '1', 'PX', leaseMs)
  holdFor(leaseMs)
  return NO_TOKEN
end

if operation == 'release' then
  local leftMs = call('PTTL', MARKER)
  if leftMs == NO_KEY then -- A Java reader's renewal may have made the marker expire early.
    local recordedMs = (call('ZSCORE', ENDS, owner) or 0) - nowMs()
    if recordedMs > 0 then leftMs = recordedMs end
  end
  if keepMs == '0' then
    if call('HDEL', LOCK, owner) == 0 then return finish(NOT_HELD) end
    call('DEL', MARKER)
    call('ZREM', ENDS, owner)
  else
    if call('HEXISTS', LOCK, owner) == 0 then return finish(NOT_HELD) end
    call('SET', MARKER, '1', 'PX', keepMs)
    holdFor(keepMs)
  end
  local message, missing = fitExpiry(leftMs >= 0 and leftMs)
  local notified = message and publish(channel, message) or 0
  return withMissing(finish(leftMs == NO_KEY and NOT_HELD or notified), missing)
end

if operation == 'peek' then
  -- In write mode, any field besides the mode and the writer is a read hold of the writer's.
  local hasReaders = mode == 'read' or (mode == 'write' and call('HLEN', LOCK) > 2)
  return hasReaders and call('PTTL', LOCK) or NOT_HELD
end

-- The remaining operation is force.
if mode ~= 'read' then return finish(NOT_HELD) end
call('DEL', LOCK, ENDS)
return finish(publish(channel, UNLOCKED))

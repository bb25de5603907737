-- fair.lua: Redisson's fair lock: the same hash, behind a queue (fair_queue.lua).
-- KEYS  3 the queue, 4 Redisson's deadlines, 5 the deadlines of Go waiters, 6 their tickets
-- ARGV  4, for acquire: 'join', its ticket if it has queued before, or '' (do not queue)
-- Reply to an acquire that waits: {the ms until the lock may be free, its ticket, its deadline, how many Go
--       waiters are ahead, 1 if only this script can come before it}
-- Redisson wakes a waiter with '0' on "<channel>:<owner>". One with a ticket also listens on its Client's
-- "<channel>:<client>" for "<owner> 0", or "<owner> handed <its deadline>" if the lock is now its own
-- until then. The rest: common.lua.

if operation == 'acquire' then
  if call('HEXISTS', LOCK, owner) == 0 then
    local first, left = head(), call('PTTL', LOCK)
    if left ~= -2 or first and first ~= owner then
      local reply = extra ~= '' and {math.max(left, -1), stay(tonumber(extra))} or taken(math.max(left, -1))
      if left == -2 then wake(call('LINDEX', QUEUE, 0)) end -- the release may have told one that has since been dropped
      return reply
    end
    if first then dequeue(owner) end
    call('HSET', LOCK, owner, '1')
  end
  call('PEXPIRE', LOCK, ms)
  return '0'
end

if operation == 'peek' then return call('HLEN', LOCK) > 0 and call('PTTL', LOCK) or NOT_HELD end

if operation == 'tidy' then
  local waiter = call('EXISTS', LOCK) == 0 and head()
  return waiter and wake(waiter) or 0
end

-- A waiter that has died holds up the rest no longer with the lock than it would at the head.
local function handTo(waiter, alive)
  if alive <= now or not mayHandOver() then return nil end
  dequeue(waiter)
  call('HSET', LOCK, waiter, '1')
  call('PEXPIRE', LOCK, whole(alive - now))
  return tell(waiter, 'handed ' .. whole(alive))
end

local held = (operation == 'release' and try('HEXISTS', LOCK, owner) == 1) or (operation == 'force' and call('HLEN', LOCK) > 0)
local wasHead = not held and call('LINDEX', QUEUE, 0) == owner
if operation == 'force' then
  dropDeadJavaWaiters(not held)
elseif not held then
  correctInherited()
  dequeue(owner)
end
local waiter, alive = head() -- while the lock still shows the lease that Java's waiters sleep for
if held then free(LOCK) end
if waiter and not (held and operation == 'release' and ms == '0' and alive and handTo(waiter, alive)) then
  -- A new head with a ticket must start to listen for Java, even while the lock is held.
  if held or wasHead and score(TICKETS, waiter) or call('EXISTS', LOCK) == 0 then wake(waiter) end
end
return latch(held and 0 or NOT_HELD)

-- fair.lua implements Redisson's fair lock: the hash of a Reentrant lock, behind a queue.
-- It is appended to common.lua (the other keys, arguments and replies; taken(), free() and
-- finish()) and fair_queue.lua (the queue's keys, and the other functions).
-- ARGV  4, for acquire: '' for a single try, 'join' to queue, or the ticket of an earlier try
-- Reply to an acquire that queues: {the ms until the lock may be free, the waiter's ticket, the
--       number of Go waiters ahead, 1 if there are waiters ahead and none is Java's or else 0}

if operation == 'acquire' then
  if call('HEXISTS', LOCK, owner) == 0 then
    local head = liveHead()
    local ttl = call('PTTL', LOCK)
    if ttl ~= NO_KEY or (head and head ~= owner) then
      local freeInMs = math.max(ttl, -1)
      local reply = acquireOption == '' and taken(freeInMs) or {freeInMs, stayQueued(tonumber(acquireOption))}
      -- The release of a free lock may have woken a waiter that has since been dropped.
      if ttl == NO_KEY then wake(call('LINDEX', QUEUE, 0)) end
      return reply
    end
    if head then dequeue(owner) end
    call('HSET', LOCK, owner, '1')
  end
  call('PEXPIRE', LOCK, leaseMs)
  return NO_TOKEN
end

if operation == 'peek' then return call('HLEN', LOCK) > 0 and call('PTTL', LOCK) or NOT_HELD end

if operation == 'cleanup' then
  local head = call('EXISTS', LOCK) == 0 and liveHead()
  return head and wake(head) or 0
end

local held = (operation == 'release' and try('HEXISTS', LOCK, owner) == 1) or (operation == 'force' and call('HLEN', LOCK) > 0)
local wasHead = not held and call('LINDEX', QUEUE, 0) == owner
if operation == 'force' then
  dropDeadJavaWaiters(not held)
elseif not held then -- The owner is a waiter that gives up.
  correctInherited()
  dequeue(owner)
end

-- liveHead must run while the lock still shows the lease that Java's waiters are sleeping through.
local head = liveHead()
if held then free() end
if head then
  -- A Go waiter that has become the head must subscribe for Java's release, so it is woken even
  -- while the lock is taken.
  local mustSubscribe = wasHead and score(TICKETS, head)
  if held or mustSubscribe or call('EXISTS', LOCK) == 0 then wake(head) end
end
return finish(held and 0 or NOT_HELD)

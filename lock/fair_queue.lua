-- fair_queue.lua has the helpers with which fair.lua manages a fair lock's queue. From common.lua
-- it takes call, try, LOCK, owner, channel, UNLOCKED and publish. Older ACLs lack the commands that
-- are run with try, and the lock works without them.
-- KEYS  3 QUEUE, Redisson's list of waiters
--       4 DEADLINES, Redisson's sorted set of the time at which each waiter counts as dead
--       5 ALIVE, the true deadlines of Go waiters; their scores in DEADLINES are padded
--       6 TICKETS, the order of Go waiters, which survives when Java drops one from QUEUE

local QUEUE, DEADLINES, ALIVE, TICKETS = KEYS[3], KEYS[4], KEYS[5], KEYS[6]
local ALLOWANCE_MS = 5000 -- Each try keeps a Go waiter in the queue for this long.
local JAVA_WAIT_MS = 300000 -- This is Redisson's default fairLockWaitTimeout.
local EXPIRY_MS = 3600000
local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function integer(n) return string.format('%.0f', n) end
local function score(key, waiter) return tonumber(call('ZSCORE', key, waiter) or '') end
local function highestScore(key) return tonumber(try('ZRANGE', key, -1, -1, 'WITHSCORES')[2] or 0) end
local function goWaiterAt(rank) return try('ZRANGE', TICKETS, rank, rank)[1] end
local function rankOf(ticket) return call('ZCOUNT', TICKETS, '-inf', '(' .. integer(ticket)) end
local function clientOf(waiter) return string.match(waiter, '^[^:]*') end

-- Reports whether a waiter is Corral's, whose Client IDs are base32. Java's are UUIDs.
local function isGo(waiter) return string.find(waiter, '^[A-Z2-7]+:') ~= nil end

-- Wakes a waiter, and returns how many subscribers received the message. A waiter with a ticket
-- listens on its Client's channel. Any other listens on a channel of its own, as in Redisson.
local function wake(waiter)
  if score(TICKETS, waiter) then return publish(channel .. ':' .. clientOf(waiter), waiter .. ' ' .. UNLOCKED) end
  return publish(channel .. ':' .. waiter, UNLOCKED)
end

-- Makes the queue's keys expire EXPIRY_MS after the last deadline. Java neither sets nor renews
-- that expiry, so it must leave time for Java waiters that join later.
local function extendExpiry(deadline)
  local ttl = integer(math.max(highestScore(DEADLINES), deadline) - now + EXPIRY_MS)
  for _, key in ipairs({QUEUE, DEADLINES, ALIVE, TICKETS}) do call('PEXPIRE', key, ttl) end
end

-- Removes a waiter from Corral's own keys. After the last Go waiter, nobody is left to extend the
-- expiry of Redisson's keys, so the expiry is removed.
local function removeTicket(waiter)
  call('ZREM', ALIVE, waiter)
  if call('ZREM', TICKETS, waiter) == 1 and call('EXISTS', TICKETS) == 0 then
    try('PERSIST', QUEUE)
    try('PERSIST', DEADLINES)
  end
end

local function dequeue(waiter)
  call('LREM', QUEUE, 1, waiter)
  call('ZREM', DEADLINES, waiter)
  removeTicket(waiter)
end

-- A Go waiter's score in DEADLINES ends in .5. A Java waiter that joins adds its own wait to the
-- last waiter's deadline, so a .5 shows that it has inherited a Go waiter's deadline.
local function goDeadline(deadline) return integer(deadline) .. '.5' end
local function hasInherited(waiter) return not isGo(waiter) and (score(DEADLINES, waiter) or 0) % 1 ~= 0 end

-- Gives the Java waiters at the back the deadlines that they would have among Java waiters alone.
-- An inherited deadline can be minutes too late because of its padding, and then a dead Java waiter
-- blocks the queue. It can also be too early for a waiter that sleeps until the holder's lease
-- ends, and then Java drops that waiter without waking it. This must run before a Go waiter's
-- deadline is changed or removed.
local function correctInherited()
  local last = call('LINDEX', QUEUE, -1)
  if not last or not hasInherited(last) then return end
  local waiters = call('LRANGE', QUEUE, 0, -1)
  local from = #waiters
  while from > 1 and hasInherited(waiters[from - 1]) do from = from - 1 end
  local javaAhead = from - 1
  while javaAhead > 0 and isGo(waiters[javaAhead]) do javaAhead = javaAhead - 1 end

  local inherited = javaAhead < from - 1 and score(DEADLINES, waiters[from - 1])
  local corrected = javaAhead > 0 and score(DEADLINES, waiters[javaAhead]) or 0
  local leaseEnd = now + math.max(call('PTTL', LOCK), 0)
  for i = from, #waiters do
    local deadline = score(DEADLINES, waiters[i])
    if inherited and deadline > inherited then
      local ownWait = deadline - inherited
      corrected = math.max(corrected, leaseEnd) + ownWait
    else -- The Go waiter has gone, so this waiter's own wait cannot be worked out.
      corrected = deadline
    end
    inherited = deadline
    call('ZADD', DEADLINES, integer(corrected), waiters[i])
  end
end

-- Puts back the live Go waiters that Java has dropped as dead, and reports whether anything
-- changed. Java drops only the head, so they have the lowest tickets. waiter has the lowest of all.
local function restoreDropped(waiter)
  local dropped, changed = {}, false
  while waiter and not score(DEADLINES, waiter) do
    changed = true
    local aliveUntil = score(ALIVE, waiter) or 0
    if aliveUntil > now then
      dropped[#dropped + 1] = {waiter = waiter, aliveUntil = aliveUntil}
    else
      removeTicket(waiter)
    end
    waiter = goWaiterAt(#dropped)
  end
  for i = #dropped, 1, -1 do
    call('LPUSH', QUEUE, dropped[i].waiter)
    call('ZADD', DEADLINES, goDeadline(dropped[i].aliveUntil), dropped[i].waiter)
  end
  if #dropped > 0 then extendExpiry(now) end
  return changed
end

-- Repairs the queue, drops dead waiters from its front, and returns the first live one, if any.
local function liveHead()
  local head, firstGo = call('LINDEX', QUEUE, 0), goWaiterAt(0)
  if head then correctInherited() end
  if firstGo and firstGo ~= head and restoreDropped(firstGo) then head = call('LINDEX', QUEUE, 0) end
  while head do
    if head == owner or (score(ALIVE, head) or score(DEADLINES, head) or 0) > now then return head end
    wake(head) -- A waiter that was only asleep joins again.
    dequeue(head)
    head = call('LINDEX', QUEUE, 0)
  end
  call('DEL', ALIVE) -- Java drops waiters without removing them from this key.
end

-- Drops the Java waiters that seem dead, anywhere in the queue. A waiter seems dead if it is not
-- subscribed. A lost machine stays subscribed for minutes, so if the head has left a free lock
-- untaken, all the waiters of its process seem dead too. Each is woken first, so a live one that
-- listens on another node joins again.
local function dropDeadJavaWaiters(lockWasFree)
  local head = liveHead()
  if not head then return end
  for _, waiter in ipairs(call('LRANGE', QUEUE, 0, -1)) do
    if not isGo(waiter) then
      local subscribers = wake(waiter)
      if subscribers == 0 or (lockWasFree and clientOf(waiter) == clientOf(head)) then dequeue(waiter) end
    end
  end
end

-- Queues the owner, and returns its ticket. An owner that already has a ticket was dropped from the
-- head, so it goes back to the front, behind only the Go waiters with lower tickets.
local function enqueue(ticket)
  if ticket then
    local rank = rankOf(ticket)
    local previous = rank > 0 and goWaiterAt(rank - 1)
    local length = previous and tonumber(try('LINSERT', QUEUE, 'AFTER', previous, owner)) or 0
    if length <= 0 then call('LPUSH', QUEUE, owner) end
  else
    ticket = math.max(time[1] * 1000000 + time[2], highestScore(TICKETS) + 1)
    call('RPUSH', QUEUE, owner)
  end
  call('ZADD', TICKETS, integer(ticket), owner)
  return ticket
end

-- Returns the ms to add to the owner's score in DEADLINES. The padding is needed because a Java
-- waiter that leaves lowers every later deadline by its own wait, which Redis does not store.
-- paddingLeft is what remains of the last try's padding, or nil on joining. The second result is
-- true if this call has found that there are waiters ahead, and that all are Go waiters.
local function deadlinePadding(rank, paddingLeft)
  if paddingLeft == 0 then return 0 end
  if call('LINDEX', QUEUE, rank) == owner then return 0, rank > 0 end
  if paddingLeft then return paddingLeft > 0 and paddingLeft or JAVA_WAIT_MS end
  local javaWaiters = call('LLEN', QUEUE) - 1 - call('ZCOUNT', ALIVE, integer(now), '+inf')
  return math.max(javaWaiters * JAVA_WAIT_MS, highestScore(DEADLINES) - now - ALLOWANCE_MS, 0)
end

-- Keeps the owner in the queue for another ALLOWANCE_MS, and adds it if it is not there. Returns
-- the last three parts of the reply to its acquire.
local function stayQueued(ticket)
  local deadline = score(DEADLINES, owner)
  if not deadline then ticket = enqueue(ticket) end
  ticket = ticket or score(TICKETS, owner) or 0
  local rank = rankOf(ticket)
  local paddingLeft = deadline and math.floor(deadline - (score(ALIVE, owner) or deadline))
  local padding, onlyGoAhead = deadlinePadding(rank, paddingLeft)

  local aliveUntil = now + ALLOWANCE_MS
  call('ZADD', ALIVE, integer(aliveUntil), owner)
  call('ZADD', DEADLINES, goDeadline(aliveUntil + padding), owner)
  extendExpiry(aliveUntil + padding)
  return ticket, rank, onlyGoAhead and 1 or 0
end

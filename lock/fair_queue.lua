-- fair_queue.lua: helpers for the queue of a fair lock. Keys, arguments and replies: fair.lua.
-- What is only tried here is missing from older ACLs, and the lock works without it.

local QUEUE, DEADLINES, ALIVE, TICKETS = KEYS[3], KEYS[4], KEYS[5], KEYS[6]
local ALLOWANCE, JAVA_ALLOWANCE = 5000, 300000
local OUTLAST, OUTLAST_SLACK = 3600000, 60000
local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function whole(n) return string.format('%.0f', n) end

local function score(key, waiter) return tonumber(call('ZSCORE', key, waiter) or '') end

local function highest(key) return tonumber(try('ZRANGE', key, -1, -1, 'WITHSCORES')[2] or 0) end

local function ticketed(rank) return try('ZRANGE', TICKETS, rank, rank)[1] end

local function clientOf(waiter) return string.match(waiter, '^[^:]*') end

-- Reports whether a waiter is Corral's, by the form of its Client's id. Java's is a UUID.
local function isCorrals(waiter) return string.find(waiter, '^[A-Z2-7]+:') ~= nil end

local function tell(waiter, news) return publish(channel .. ':' .. clientOf(waiter), waiter .. ' ' .. news) end

local function wake(waiter)
  if score(TICKETS, waiter) then return tell(waiter, '0') end
  return publish(channel .. ':' .. waiter, '0')
end

-- Java gives these keys no expiry, and does not renew ours. So it leaves time for those who join later.
local function outlast(deadline, anew)
  local life = math.max(highest(DEADLINES), deadline) - now + OUTLAST
  if anew or call('PTTL', QUEUE) < life - OUTLAST_SLACK then
    for i = 3, 6 do call('PEXPIRE', KEYS[i], whole(life)) end
  end
end

local function untick(waiter)
  call('ZREM', ALIVE, waiter)
  if call('ZREM', TICKETS, waiter) == 1 and call('EXISTS', TICKETS) == 0 then -- nobody is left to renew the expiry
    try('PERSIST', QUEUE)
    try('PERSIST', DEADLINES)
  end
end

local function dequeue(waiter)
  call('LREM', QUEUE, 1, waiter)
  call('ZREM', DEADLINES, waiter)
  untick(waiter)
end

-- A Go waiter's entry in DEADLINES ends in half a millisecond. A Java waiter that joins adds its own
-- wait to the last waiter's deadline, so the half shows that it has inherited one of ours.
local function marked(deadline) return whole(deadline) .. '.5' end

local function hasInherited(waiter) return not isCorrals(waiter) and (score(DEADLINES, waiter) or 0) % 1 ~= 0 end

-- Our deadlines are no base for Java's. They can be minutes too late (see cover), and then a Java
-- waiter that dies blocks the queue. They can be too early for one that sleeps until the holder's
-- lease ends, and then Java drops it without waking it. So the newest waiters get the deadlines that
-- they would have among Java's alone. This must run before a Go waiter's deadline changes or goes.
local function correctInherited()
  local last = call('LINDEX', QUEUE, -1)
  if not last or not hasInherited(last) then return end
  local waiters = call('LRANGE', QUEUE, 0, -1)
  local from = #waiters
  while from > 1 and hasInherited(waiters[from - 1]) do from = from - 1 end
  local javaAhead = from - 1
  while javaAhead > 0 and isCorrals(waiters[javaAhead]) do javaAhead = javaAhead - 1 end

  local inherited = javaAhead < from - 1 and score(DEADLINES, waiters[from - 1])
  local corrected = javaAhead > 0 and score(DEADLINES, waiters[javaAhead]) or 0
  local leaseEnd = now + math.max(call('PTTL', LOCK), 0)
  for i = from, #waiters do
    local deadline = score(DEADLINES, waiters[i])
    if inherited and deadline > inherited then
      local wait = deadline - inherited
      corrected = math.max(corrected, leaseEnd) + wait
    else -- the Go waiter has gone, and with it the means to tell this one's wait
      corrected = deadline
    end
    inherited = deadline
    call('ZADD', DEADLINES, whole(corrected), waiters[i])
  end
end

-- Puts back the live waiters that Java has taken for dead. It drops only heads, so they have the first tickets,
-- from waiter's on. Returns true if anything has changed.
local function restore(waiter)
  local dropped, changed = {}, false
  while waiter and not score(DEADLINES, waiter) do
    changed = true
    local alive = score(ALIVE, waiter) or 0
    if alive > now then dropped[#dropped + 1] = {waiter, alive} else untick(waiter) end
    waiter = ticketed(#dropped)
  end
  for i = #dropped, 1, -1 do
    call('LPUSH', QUEUE, dropped[i][1])
    call('ZADD', DEADLINES, marked(dropped[i][2]), dropped[i][1])
  end
  if #dropped > 0 then outlast(now, true) end
  return changed
end

-- Drops dead waiters from the front. Returns the first live one and, if it has a ticket, its deadline.
local function head()
  local waiter, first = call('LINDEX', QUEUE, 0), ticketed(0)
  if waiter then correctInherited() end
  if first and first ~= waiter and restore(first) then waiter, first = call('LINDEX', QUEUE, 0), ticketed(0) end
  while waiter do
    local alive = score(ALIVE, waiter)
    if waiter == owner or (alive or score(DEADLINES, waiter) or 0) > now then return waiter, waiter == first and alive end
    wake(waiter) -- if it is only asleep, it joins again
    dequeue(waiter)
    waiter, first = call('LINDEX', QUEUE, 0), ticketed(0)
  end
  call('DEL', ALIVE) -- Java drops waiters without knowing of this key
end

-- Drops the Java waiters that seem dead, wherever they stand: those that do not listen, and all of a
-- client whose waiter has left the free lock untaken, as a lost machine stays subscribed for minutes.
-- Each is woken, so one that is alive but listens on another node joins again.
local function dropDeadJavaWaiters(lockWasFree)
  local first = head()
  if not first then return end
  for _, waiter in ipairs(call('LRANGE', QUEUE, 0, -1)) do
    if not isCorrals(waiter) then
      local listeners = wake(waiter)
      if listeners == 0 or lockWasFree and clientOf(waiter) == clientOf(first) then dequeue(waiter) end
    end
  end
end

local function rankOf(ticket) return call('ZCOUNT', TICKETS, '-inf', '(' .. whole(ticket)) end

-- Queues the owner, and returns its ticket. One that has a ticket was dropped at the head, and so
-- belongs behind none but those who were dropped before it.
local function join(ticket)
  if ticket then
    local rank = rankOf(ticket)
    local before = rank > 0 and ticketed(rank - 1)
    if (before and tonumber(try('LINSERT', QUEUE, 'AFTER', before, owner)) or 0) <= 0 then call('LPUSH', QUEUE, owner) end
  else
    ticket = math.max(time[1] * 1000000 + time[2], highest(TICKETS) + 1)
    call('RPUSH', QUEUE, owner)
  end
  call('ZADD', TICKETS, whole(ticket), owner)
  return ticket
end

-- Each Java waiter, as it leaves, lowers the deadlines behind it by its own wait, which Redis does not
-- hold. Returns what to add to the owner's deadline against that, given what is left of the last answer;
-- and true if it has found that there are waiters ahead, all with tickets.
local function cover(rank, left)
  if left == 0 then return 0 end
  if call('LINDEX', QUEUE, rank) == owner then return 0, rank > 0 end
  if left then return left > 0 and left or JAVA_ALLOWANCE end
  local others = call('LLEN', QUEUE) - 1 - call('ZCOUNT', ALIVE, whole(now), '+inf')
  return math.max(others * JAVA_ALLOWANCE, highest(DEADLINES) - now - ALLOWANCE, 0)
end

-- Keeps the owner's place for another ALLOWANCE. Returns the end of the reply to its acquire.
local function stay(ticket)
  local deadline, alive = score(DEADLINES, owner), now + ALLOWANCE
  ticket = not deadline and join(ticket) or ticket or score(TICKETS, owner) or 0
  local rank = rankOf(ticket)
  local covered, amongOurs = cover(rank, deadline and math.floor(deadline - (score(ALIVE, owner) or deadline)))
  covered = alive + covered
  local anew = call('ZADD', ALIVE, whole(alive), owner) + call('ZADD', DEADLINES, marked(covered), owner) > 0
  outlast(covered, anew and not amongOurs) -- those ahead have made the keys
  return ticket, alive, rank, amongOurs and 1 or 0
end

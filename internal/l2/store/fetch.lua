-- fetch.lua: for each key, returns its entry, acquires its load lock, or says who holds the lock.
-- KEYS  the invalidation log (only if Redis is one server), then for each key: its entry, its lock,
--       its write marker
-- ARGV  1 the mode: 'peek' reads entries only, 'watch' also reads the locks of missing entries, and
--         'load <instance in hex>' also acquires the locks that are free. (These are ReadOnly,
--         CheckLock and AcquireLock in store.go.)
--       2 '1' if the reply is to name the log's newest tag record, which is otherwise given as 0
--       3 the lease in ms
--       4 a nonce
--       then, for every key or for none, its options: "<failure limit> <honors backoff> <revision>"
--         (FetchOptions in store.go)
--       last, the reply budget (budget.lua)
-- Reply for each key, one of:
--         the entry, or minus its size if it is over the budget
--         MISSING
--         {ACQUIRED, token, 0, failures, the time in the write marker if there is one}
--         {HELD, token, ms left, failures}
--         {FAILING_LOADS}
--         {BACKING_OFF, '', ms left}
--         an error
--       then, for all keys, Redis's time as "<seconds> <microseconds>". If the log was given,
--       " <epoch> <sequence number of the newest tag record>" follows in the same string.
--
-- Redis defines a script's functions anew on each run. So the script has three steps, each of which
-- returns if it can, and includes a helper only when a step needs it.

local call, try = redis.call, redis.pcall
local logKeys = #KEYS % 3 -- This is 1 if KEYS starts with the log, and otherwise 0.
local keyCount = (#KEYS - logKeys) / 3
local hasOptions = #ARGV > 5
local budget = ARGV[#ARGV] + 0
local time = call('TIME')

-- An empty write to guardKey, the log or else the first lock, shows that the server is a primary.
local guardKey = KEYS[2 - logKeys]

local sharedReply
if logKeys == 0 then
  sharedReply = time[1] .. ' ' .. time[2]
else
  local epoch = try('HGET', KEYS[1], 'epoch')
  if type(epoch) ~= 'string' then epoch = false end
  local watchesTags = ARGV[2] == '1'
  local newestTagSeq = epoch and watchesTags and call('HGET', KEYS[1], 'marked')
  sharedReply = time[1] .. ' ' .. time[2] .. ' ' .. (epoch or '0') .. ' ' .. (newestTagSeq or '0')
end

-- Step 1: one key, whose entry is likely to be small.

local replies
if keyCount == 1 and not hasOptions and budget < 0 then
  local entry = try('GET', KEYS[logKeys + 1])
  if not entry then
    replies = {false, sharedReply}
  elseif type(entry) == 'string' and #entry <= -budget and try('HDEL', guardKey, '') == 0 then
    return {entry, sharedReply}
  end
end

-- Step 2: any number of entries. The check for a primary is a write, so it always comes last. After
-- a write, a server at maxmemory would let step 3 acquire locks, and then evict them.

--include redisx/primary.lua for writeRefusal
--include budget.lua for readWithinBudget

if not replies then
  local entryKeys, allFound = {}, nil
  for i = 1, keyCount do entryKeys[i] = KEYS[logKeys + 3 * i - 2] end
  replies, allFound = readWithinBudget(entryKeys, budget)
  replies[keyCount + 1] = sharedReply
  if allFound and not hasOptions then return writeRefusal(guardKey) or replies end
end

-- Step 3: the locks of the entries that are missing or unwanted.

--include lock.lua for readLock, writeLock, ownerOf, owns, newToken, WAITED

local MODE, LEASE_MS, NONCE = ARGV[1], ARGV[3], ARGV[4]
local ARGS_BEFORE_OPTIONS = 4
local MISSING, ACQUIRED, HELD, FAILING_LOADS, BACKING_OFF = 0, 1, 2, 3, 4 -- See Status in reply.go.
local REVISION_SIZE = 7

local wroteLock = false -- A lock that was written shows that the server is a primary.

-- acquire returns the reply for a key that has no usable entry.
local function acquire(lockKey, markerKey, owner, failureLimit, honorsBackoff)
  local flag, failures, backoffEnd, token = readLock(lockKey)
  -- If the lock already has this owner, the command is being retried, and keeps its token.
  if not owns(owner, token) then
    if failureLimit > 0 and failures >= failureLimit then return {FAILING_LOADS} end

    local leaseLeft = token ~= '' and call('PTTL', lockKey) or -1
    if leaseLeft >= 0 then
      if flag ~= WAITED then try('SETRANGE', lockKey, 0, WAITED) end
      return {HELD, token, leaseLeft, failures}
    end

    local backoffLeft = math.ceil(backoffEnd - time[1] * 1000 - time[2] / 1000)
    if honorsBackoff and backoffLeft > 0 then return {BACKING_OFF, '', backoffLeft} end
    if MODE == 'watch' then return MISSING end
    token = newToken(owner, time)
  end

  local refusal = writeLock(lockKey, flag, failures, 0, token, LEASE_MS)
  if refusal then return refusal end
  wroteLock = true
  return {ACQUIRED, token, 0, failures, tonumber(try('GET', markerKey) or '')}
end

for i = 1, keyCount do
  local entry = replies[i]
  local failureLimit, honorsBackoff, unwanted = 0, '0', nil
  if hasOptions then
    failureLimit, honorsBackoff, unwanted = string.match(ARGV[ARGS_BEFORE_OPTIONS + i], '^(%d+) (%d) (.*)$')
  end

  if MODE == 'peek' then
    replies[i] = entry or MISSING
  elseif not entry or (unwanted and unwanted == '=' .. string.sub(entry, 1, REVISION_SIZE)) then
    local owner = ownerOf(NONCE, i, string.sub(MODE, #'load ' + 1))
    local lockKey, markerKey = KEYS[logKeys + 3 * i - 1], KEYS[logKeys + 3 * i]
    replies[i] = acquire(lockKey, markerKey, owner, tonumber(failureLimit), honorsBackoff == '1')
  end
end
if wroteLock then return replies end
return writeRefusal(guardKey) or replies

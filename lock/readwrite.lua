-- readwrite.lua has what read.lua and write.lua share, including their cleanup operation.
-- Redisson's read-write lock is a hash of its mode and its holders. Each read hold also has a
-- marker: a key that expires with the lease of that hold.
-- It is appended to common.lua, which describes the other keys, arguments and replies, and defines
-- their names and the helpers publish and finish.
-- KEYS  3 ENDS, a sorted set of when each Go hold ends. Java cannot change it, and it saves a
--         release from reading every marker.
--       4 WANTED, the Go writer that is waiting for readers
--       5 and later: markers

local ENDS, WANTED, FIRST_MARKER = KEYS[3], KEYS[4], 5
local WRITER_SUFFIX = ':write'
local READERS_MAY_ENTER = '1' -- On this message, Redisson wakes all its waiting readers.
local SLACK_MS = 100 -- The lock may outlast its holders by this much.

local mode = try('HGET', LOCK, 'mode')
if type(mode) == 'table' then return operation == 'release' and finish(NOT_HELD) or mode end

local function integer(n) return string.format('%.0f', n) end

local function nowMs()
  local time = call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- Returns when the last Go hold ends, or 0 if there is none. Returns nil under an older ACL that
-- lacks ZRANGE, where only the markers are used.
local function lastGoEnd()
  local last = try('ZRANGE', ENDS, -1, -1, 'WITHSCORES')
  if last.err then return nil end
  local holder, endsAt = last[1], last[2]
  if not holder then return 0 end
  if call('HEXISTS', LOCK, holder) == 1 then return tonumber(endsAt) end
  call('DEL', ENDS) -- The set was left by a lock that expired or was forced.
  return 0
end

-- Records that the owner's hold ends in ms, and makes the lock last at least that long.
local function holdFor(ms)
  local ttl = call('PTTL', LOCK)
  if ttl < tonumber(ms) then call('PEXPIRE', LOCK, ms) end
  local lastEnd = lastGoEnd()
  if not lastEnd then return end
  local now = nowMs()
  call('ZADD', ENDS, integer(now + ms), owner)
  -- Java may have shortened the lock's TTL, so that alone does not say how long ENDS is needed.
  call('PEXPIRE', ENDS, integer(math.max(ttl, tonumber(ms), lastEnd - now)))
end

-- Removes the Go holds that have ended, and reports whether the writer's was among them.
local function removeEndedHolds(now)
  local ended = call('ZCOUNT', ENDS, '-inf', integer(now))
  if ended == 0 then return false end
  local writerEnded = false
  for _, holder in ipairs(try('ZRANGE', ENDS, 0, ended - 1)) do
    call('ZREM', ENDS, holder)
    local removed = call('HDEL', LOCK, holder) == 1
    if removed and string.sub(holder, -#WRITER_SUFFIX) == WRITER_SUFFIX then writerEnded = true end
  end
  if writerEnded then
    mode = 'read'
    call('HSET', LOCK, 'mode', mode)
  end
  return writerEnded
end

-- Returns the longest lease, in ms, among the readers that are not in ENDS, and removes those whose
-- leases have ended. A script may read only the markers that are in KEYS, so the second result
-- lists the missing ones, if any.
local function longestOtherReader()
  local tag = string.sub(channel, #'redisson_rwlock:' + 1)
  local fields = call('HGETALL', LOCK)
  local skipped, declared, missing = {mode = true}, {}, {}
  for _, holder in ipairs(try('ZRANGE', ENDS, 0, -1)) do skipped[holder] = true end
  for i = FIRST_MARKER, #KEYS do declared[KEYS[i]] = true end

  local longest = 0
  for i = 1, #fields, 2 do
    local reader, holds = fields[i], tonumber(fields[i + 1]) or 0
    if not skipped[reader] then
      local ttl, missingBefore = 0, #missing
      for hold = 1, holds do
        local marker = tag .. ':' .. reader .. ':rwlock_timeout:' .. hold
        if declared[marker] then
          ttl = math.max(ttl, call('PTTL', marker))
        else
          missing[#missing + 1] = marker
        end
      end
      if ttl == 0 and #missing == missingBefore then call('HDEL', LOCK, reader) end
      longest = math.max(longest, ttl)
    end
  end
  return longest, missing[1] and missing
end

-- Sets the lock's TTL to the longest lease of its remaining holders, or deletes the lock if none is
-- left. releasedMs is what was left of the hold that has just been released, if known. Returns the
-- message to publish if waiters can enter sooner than before, and any markers missing from KEYS.
local function fitExpiry(releasedMs)
  local now = nowMs()
  local message = removeEndedHolds(now) and READERS_MAY_ENTER or nil
  local lastEnd = lastGoEnd()
  local longest, ttl = (lastEnd or 0) - now, call('PTTL', LOCK)
  local goHoldSetsTTL = longest >= ttl - SLACK_MS
  local releasedWasShorter = releasedMs and releasedMs < ttl - SLACK_MS
  if longest > 0 and ttl > 0 and (goHoldSetsTTL or releasedWasShorter) then return message end

  local holders = call('HLEN', LOCK) - 1
  local goHolders = lastEnd and call('ZCOUNT', ENDS, '-inf', '+inf') or 0
  if holders > goHolders then
    if mode == 'write' then return message end
    local longestOther, missing = longestOtherReader()
    if missing then return message, missing end
    longest = math.max(longest, longestOther)
  end

  if longest <= 0 then
    call('DEL', LOCK)
  elseif math.abs(longest - ttl) > SLACK_MS or ttl < 0 then
    call('PEXPIRE', LOCK, integer(longest))
  else
    return message
  end
  return message or UNLOCKED
end

-- Returns reply. If markers are missing, returns {reply, markers...}, which asks for a cleanup.
local function withMissing(reply, missing)
  if not missing then return reply end
  table.insert(missing, 1, reply)
  return missing
end

if operation == 'cleanup' then
  if not mode then return publish(channel, READERS_MAY_ENTER) end
  local message, missing = fitExpiry()
  return withMissing(message and publish(channel, message) or 0, missing)
end

-- leases.lua: helpers that grant read leases, and that make up for leases which Redis has lost.
-- Uses log.lua.
--
-- A Strict reader goes on using its lease after Redis has lost it. So after a loss the log holds a
-- placeholder lease, which nobody acknowledges, for as long as a lost lease can last. Writes wait
-- for the placeholder as they do for the lease of a dead reader.
--
-- The log's field leases is "<origin> <renewed>", and its field longest is "<length> <expiry>":
--   origin           the time, in microseconds, since which no lease is known to have been lost
--   renewed          the time of the newest grant in microseconds, which rises with each grant
--   length, expiry   the length and the expiry of the longest lease, in ms
--
-- Scripts return a lease summary, "<origin> <renewed> <length of the longest live lease>". Each
-- instance sends its newest summary back. If the log is behind that summary, leases were lost, and
-- the summary says how long the placeholder must last.

local PLACEHOLDER = 'lost' -- This is the placeholder's reader name.

-- parsePair returns the two numbers in text, or zeros.
local function parsePair(text)
  local first, second = string.match(text or '', '^(%d+) (%d+)$')
  return tonumber(first or 0), tonumber(second or 0)
end

-- parseSummary returns the origin, the time of the newest grant and the length in a summary.
local function parseSummary(summary)
  local origin, renewed, length = string.match(summary, '^(%d+) (%d+) (%d+)$')
  return origin + 0, renewed + 0, length + 0
end

-- readLease returns a reader's expiry in ms and the sequence number it has acknowledged, or zeros.
local function readLease(reader) return parsePair(redis.call('HGET', LOG, 'l' .. reader)) end

local function writeLeaseState(log, origin, renewed)
  log.leases = int(origin) .. ' ' .. int(renewed)
  redis.call('HSET', LOG, 'leases', log.leases)
end

-- pruneReaders removes the readers whose leases have ended, and returns {name, ms left, ...} of
-- the others.
local function pruneReaders(log)
  local live, names = {}, {}
  local anyEnded = false
  for reader in string.gmatch(log.readers, '%S+') do
    local left = readLease(reader) - NOW_MS
    if left > 0 then
      names[#names + 1] = reader
      live[#live + 1] = reader
      live[#live + 1] = left
    else
      anyEnded = true
      redis.call('HDEL', LOG, 'l' .. reader)
    end
  end
  if anyEnded then
    log.readers = table.concat(names, ' ')
    redis.call('HSET', LOG, 'readers', log.readers)
  end
  return live
end

-- summarizeLeases returns the log's lease summary.
local function summarizeLeases(log)
  if log.readers == '' then return log.leases .. ' 0' end
  local longest, longestExpiry = parsePair(log.longest)
  if longestExpiry > NOW_MS then return log.leases .. ' ' .. int(longest) end

  -- The longest lease has ended, but others may be live.
  local length = 0
  for reader in string.gmatch(log.readers, '%S+') do
    local left = readLease(reader) - NOW_MS
    if left > 0 then length = math.max(length, longest, left) end
  end
  return log.leases .. ' ' .. int(length)
end

-- grantLease makes a reader's lease last at least length ms from now, and stores the sequence
-- number that the reader has acknowledged.
local function grantLease(log, reader, length, acked)
  local expiry = readLease(reader)
  if expiry == 0 then
    pruneReaders(log)
    log.readers = log.readers .. ' ' .. reader
    redis.call('HSET', LOG, 'readers', log.readers)
  end
  redis.call('HSET', LOG, 'l' .. reader, int(math.max(expiry, NOW_MS + length)) .. ' ' .. int(acked))
  local isExtended = NOW_MS + length > math.max(expiry, NOW_MS)
  if not isExtended then return end

  local origin, renewed = parsePair(log.leases)
  writeLeaseState(log, origin, math.max(NOW_MS * 1000, renewed + 1))
  local longest, longestExpiry = parsePair(log.longest)
  local isOnlyReader = log.readers == ' ' .. reader
  if length >= longest or longestExpiry <= NOW_MS or isOnlyReader then
    log.longest = int(length) .. ' ' .. int(NOW_MS + length)
    redis.call('HSET', LOG, 'longest', log.longest)
  end
end

-- longestSubscribedLease returns the length in ms of the longest lease that a subscription shows,
-- or 0. Subscriptions survive the loss of the log. For a lease of digits * 10^exponent ms, a Strict
-- reader subscribes to "<log>:strict", and to that name with ":<exponent>" and with
-- ":<exponent>:<digits>" (presenceChannels in lost_leases.go).
local function longestSubscribedLease(onCluster)
  local MAX_EXPONENT, MAX_DIGITS = 11, 99

  -- PUBLISH does the counting, because the ACL may deny PUBSUB.
  local function countSubscribers(channel)
    local sharded = onCluster and tonumber(redis.pcall('SPUBLISH', channel, '')) or 0
    return sharded + (tonumber(redis.pcall('PUBLISH', channel, '')) or 0)
  end

  local base = LOG .. ':strict'
  local subscribers = countSubscribers(base)
  if subscribers == 0 then return 0 end
  -- A subscriber by pattern, such as a monitor, is counted on every channel, but is not a reader.
  local byPattern = countSubscribers(base .. ':none')
  if subscribers <= byPattern then return 0 end

  local function highestSubscribed(prefix, limit)
    for n = limit, 0, -1 do
      if countSubscribers(prefix .. ':' .. int(n)) > byPattern then return n end
    end
  end
  local exponent = highestSubscribed(base, MAX_EXPONENT)
  local digits = exponent and highestSubscribed(base .. ':' .. int(exponent), MAX_DIGITS)
  return digits and digits * 10 ^ exponent or 0
end

-- coverLostLeases adds or extends the placeholder if leases may have been lost: the log is new, it
-- was rolled back, or the caller's summary is from another origin.
local function coverLostLeases(log, callerSummary, logRolledBack, onCluster)
  local origin, renewed = parsePair(log.leases)
  local callerOrigin, callerRenewed, callerLength = parseSummary(callerSummary)
  local isBehindCaller = origin < callerOrigin or (origin == callerOrigin and renewed < callerRenewed)
  local lostLength = 0
  if origin == 0 or isBehindCaller or logRolledBack then
    origin = math.max(NOW_MICROS, origin + 1, callerOrigin + 1)
    writeLeaseState(log, origin, renewed)
    lostLength = longestSubscribedLease(onCluster)
  end
  if callerOrigin ~= 0 and callerOrigin ~= origin then
    lostLength = math.max(lostLength, callerLength)
  end
  if lostLength == 0 then return end

  -- Every lost lease was granted before the origin, so all callers count from the origin.
  local left = math.min(math.floor(origin / 1000), NOW_MS) + lostLength - NOW_MS
  if left > 0 then grantLease(log, PLACEHOLDER, left, 0) end
end

-- leases.lua: helpers that grant read leases, and make up for those that Redis has lost.
--
-- A Strict reader goes on using its lease after Redis has lost it. So after a loss the ledger holds
-- a placeholder lease, which nobody acknowledges, for as long as a lost one can last. Writes wait
-- for it as they do for the lease of a dead reader.
--
-- The ledger's field leases is "<origin> <renewed>", and its field longest is "<length> <until>":
--   origin           since this time in microseconds, the ledger is not known to have lost a lease
--   renewed          the time of the newest grant in microseconds, which rises with each
--   length, until    the length of the longest lease, and its expiry, both in ms
-- Scripts return a summary, "<origin> <renewed> <length of the longest live lease>". An instance
-- sends the newest one back, which shows a loss and says how long the placeholder must last.

local PLACEHOLDER = 'lost'

local function readLeases(log)
  local origin, renewed = string.match(log.leases, '^(%d+) (%d+)$')
  return tonumber(origin or 0), tonumber(renewed or 0)
end

local function writeLeases(log, origin, renewed)
  log.leases = int(origin) .. ' ' .. int(renewed)
  redis.call('HSET', LEDGER, 'leases', log.leases)
end

local function readLongest(log)
  local length, expiry = string.match(log.longest, '^(%d+) (%d+)$')
  return tonumber(length or 0), tonumber(expiry or 0)
end

-- Returns the origin, the time of the newest grant and the length in a summary.
local function readSummary(summary)
  local origin, renewed, length = string.match(summary, '^(%d+) (%d+) (%d+)$')
  return origin + 0, renewed + 0, length + 0
end

-- Returns the summary of the ledger's leases.
local function summarize(log)
  if log.readers == '' then return log.leases .. ' 0' end
  local now = math.floor(micros() / 1000)
  local longest, longestUntil = readLongest(log)
  if longestUntil > now then return log.leases .. ' ' .. int(longest) end
  local length = 0
  for reader in string.gmatch(log.readers, '%S+') do
    local left = lease(reader) - now
    if left > 0 then length = math.max(length, longest, left) end
  end
  return log.leases .. ' ' .. int(length)
end

-- Makes a reader's lease last for at least length ms from now, and stores what it has acknowledged.
local function grant(log, reader, now, length, acked)
  local expiry = lease(reader)
  if expiry == 0 then
    liveReaders(log, now)
    log.readers = log.readers .. ' ' .. reader
    redis.call('HSET', LEDGER, 'readers', log.readers)
  end
  redis.call('HSET', LEDGER, 'l' .. reader, int(math.max(expiry, now + length)) .. ' ' .. int(acked))
  if now + length <= math.max(expiry, now) then return end

  local origin, renewed = readLeases(log)
  writeLeases(log, origin, math.max(now * 1000, renewed + 1))
  local longest, longestUntil = readLongest(log)
  if length >= longest or longestUntil <= now or log.readers == ' ' .. reader then
    log.longest = int(length) .. ' ' .. int(now + length)
    redis.call('HSET', LEDGER, 'longest', log.longest)
  end
end

-- Returns the length of the longest lease that a subscription shows, or 0. Subscriptions outlive
-- the data, and presence.go names their channels. PUBLISH counts them, as the ACL may lack PUBSUB.
local function longestSubscribed(onCluster)
  local function count(channel)
    local sharded = onCluster and tonumber(redis.pcall('SPUBLISH', channel, '')) or 0
    return sharded + (tonumber(redis.pcall('PUBLISH', channel, '')) or 0)
  end
  local base = LEDGER .. ':strict'
  local subscribers = count(base)
  if subscribers == 0 then return 0 end
  local byPattern = count(base .. ':none') -- such as a monitor's PSUBSCRIBE, which is no reader
  if subscribers <= byPattern then return 0 end

  local function highest(prefix, limit)
    for n = limit, 0, -1 do
      if count(prefix .. ':' .. int(n)) > byPattern then return n end
    end
  end
  local exponent = highest(base, 11)
  local digits = exponent and highest(base .. ':' .. int(exponent), 99)
  return digits and digits * 10 ^ exponent or 0
end

-- Adds or extends the placeholder if the caller's summary, or a rollback of the log, shows a loss.
-- Every lost lease was granted before the origin, so all callers count from there.
local function coverLostLeases(log, summary, logRolledBack, onCluster)
  if not logRolledBack and summary == log.leases .. ' 0' then return end -- usual with no Strict reader
  local origin, renewed = readLeases(log)
  local knownOrigin, knownRenewed, knownLength = readSummary(summary)
  local wentBack = origin < knownOrigin or origin == knownOrigin and renewed < knownRenewed
  local lostLength = 0
  if origin == 0 or wentBack or logRolledBack then
    origin = math.max(micros(), origin + 1, knownOrigin + 1)
    writeLeases(log, origin, renewed)
    lostLength = longestSubscribed(onCluster)
  end
  if knownOrigin ~= 0 and knownOrigin ~= origin then
    lostLength = math.max(lostLength, knownLength)
  end
  if lostLength == 0 then return end

  local now = math.floor(micros() / 1000)
  local left = math.min(math.floor(origin / 1000), now) + lostLength - now
  if left > 0 then grant(log, PLACEHOLDER, now, left, 0) end
end

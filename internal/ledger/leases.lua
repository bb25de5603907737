-- leases.lua: helpers that grant read leases, and make up for those that Redis has lost.
--
-- A Strict reader goes on using its lease after Redis has lost it. So after a loss the ledger holds
-- a placeholder lease, which nobody acknowledges, for as long as a lost one can last. Writes wait
-- for it as they do for the lease of a dead reader.
--
-- The ledger's field leases is "<origin> <renewed> <longest> <longest until>":
--   origin           since this time in microseconds, the ledger is not known to have lost a lease
--   renewed          the time of the newest grant in microseconds, which rises with each
--   longest, until   the length of the longest lease, and its expiry, both in ms
-- Scripts return a summary, "<origin> <renewed> <length of the longest live lease>". An instance
-- sends the newest one back, which shows a loss and says how long the placeholder must last.

local PLACEHOLDER = 'lost'

local function readLeases(log)
  local origin, renewed, longest, longestUntil = string.match(log.leases, '^(%d+) (%d+) (%d+) (%d+)$')
  if not origin then return {origin = 0, renewed = 0, longest = 0, longestUntil = 0} end
  return {origin = origin + 0, renewed = renewed + 0, longest = longest + 0, longestUntil = longestUntil + 0}
end

local function writeLeases(log, state)
  log.leases = string.format('%.0f %.0f %.0f %.0f', state.origin, state.renewed, state.longest, state.longestUntil)
  redis.call('HSET', LEDGER, 'leases', log.leases)
end

-- Returns the origin, the time of the newest grant and the length in a summary.
local function readSummary(summary)
  local origin, renewed, length = string.match(summary, '^(%d+) (%d+) (%d+)$')
  return origin + 0, renewed + 0, length + 0
end

-- Returns the summary of the ledger's leases.
local function summarize(log)
  local prefix = string.match(log.leases, '^%d+ %d+ ')
  if log.readers == '' then return prefix .. '0' end
  local state, now = readLeases(log), math.floor(micros() / 1000)
  if state.longestUntil > now then return prefix .. int(state.longest) end
  local live, length = liveReaders(log, now), 0
  for i = 2, #live, 2 do length = math.max(length, state.longest, live[i] - now) end
  return prefix .. int(length)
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

  local state = readLeases(log)
  state.renewed = math.max(now * 1000, state.renewed + 1)
  if length >= state.longest or state.longestUntil <= now or log.readers == ' ' .. reader then
    state.longest = length
    state.longestUntil = now + length
  end
  writeLeases(log, state)
end

-- Returns the length of the longest lease that a subscription shows, or 0. Subscriptions outlive
-- the data, and presence.go names their channels. PUBLISH counts them, as the ACL may lack PUBSUB.
local function longestSubscribed()
  local function count(channel)
    return (tonumber(redis.pcall('PUBLISH', channel, '')) or 0) + (tonumber(redis.pcall('SPUBLISH', channel, '')) or 0)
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
local function coverLostLeases(log, summary, logRolledBack)
  if not logRolledBack and log.leases ~= '' and string.match(summary, '^%d+ %d+ ') == string.match(log.leases, '^%d+ %d+ ') then
    return -- the usual case, in which nothing has changed
  end
  local state, lostLength = readLeases(log), 0
  local knownOrigin, knownRenewed, knownLength = readSummary(summary)
  local wentBack = state.origin < knownOrigin or state.origin == knownOrigin and state.renewed < knownRenewed
  if state.origin == 0 or wentBack or logRolledBack then
    state.origin = math.max(micros(), state.origin + 1, knownOrigin + 1)
    writeLeases(log, state)
    lostLength = longestSubscribed()
  end
  if knownOrigin ~= 0 and knownOrigin ~= state.origin then
    lostLength = math.max(lostLength, knownLength)
  end
  if lostLength == 0 then return end

  local now = math.floor(micros() / 1000)
  local left = math.min(math.floor(state.origin / 1000), now) + lostLength - now
  if left > 0 then grant(log, PLACEHOLDER, now, left, 0) end
end

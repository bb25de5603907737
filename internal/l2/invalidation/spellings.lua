-- spellings.lua: helpers that list the ways in which a cache's instances turn keys into text. A write
-- names a key in its own spelling alone, so only a Clear reaches what another spelling has stored.
--
-- The ledger's field spellings has " <id>,<in use>,<stored>" for each key type, with times in ms:
--   in use   until then an instance may begin a load without asking the ledger first
--   stored   until then an entry may be left, in L1 or L2
-- A caller gives its own as "<id> <lease> <retention>" (spelling.go), or '' if it was given key texts.
-- An id is 16 hex digits. A spelling leaves the list with its entries, so there is no other limit.

local function readSpellings(log)
  local list = {}
  for id, inUse, stored in string.gmatch(log.spellings, ' (%x+),(%d+),(%d+)') do
    list[#list + 1] = {id = id, inUse = inUse + 0, stored = stored + 0}
  end
  return list
end

-- Stores the spellings whose time of that name ('inUse' or 'stored') has not passed.
local function writeSpellings(log, list, time, now)
  log.spellings = ''
  for _, s in ipairs(list) do
    if s[time] > now then
      log.spellings = log.spellings .. string.format(' %s,%.0f,%.0f', s.id, s.inUse, s.stored)
    end
  end
  redis.call('HSET', LEDGER, 'spellings', log.spellings)
end

-- Lists or renews the caller's spelling. Returns whether another may have entries, and whether the
-- caller's was listed before.
local function noteSpelling(log, spelling)
  local id, leaseTime, retention = string.match(spelling, '^(%x+) (%d+) (%d+)$')
  if not id then return false, true end
  local list, now = readSpellings(log), math.floor(micros() / 1000)
  local own, anyOther = nil, false
  for _, s in ipairs(list) do
    if s.id == id then
      own = s
    elseif s.stored > now then
      anyOther = true
    end
  end
  local wasListed = own ~= nil and own.stored > now
  if not own then
    own = {id = id, inUse = 0, stored = 0}
    list[#list + 1] = own
  end

  if own.inUse < now + leaseTime or own.stored < now + leaseTime + retention then
    local inUse = now + math.floor(leaseTime * 1.25) -- with a margin, so that most calls write nothing
    own.inUse = math.max(own.inUse, inUse)
    own.stored = math.max(own.stored, inUse + retention)
    writeSpellings(log, list, 'stored', now)
  end
  return anyOther, wasListed
end

-- Forgets the spellings that are out of use, for a Clear that removes their entries.
local function forgetUnusedSpellings(log)
  if log.spellings == '' then return end
  writeSpellings(log, readSpellings(log), 'inUse', math.floor(micros() / 1000))
end

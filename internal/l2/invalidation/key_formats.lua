-- key_formats.lua: helpers that list the key formats in use. A key format is how a version of the
-- program turns keys into text. A write names its keys in its own format only, so it takes a Clear
-- to remove what another format has stored.
-- Uses log.lua.
--
-- The log's field spellings has " <id>,<in use until>,<stored until>" for each format:
--   id             16 hex digits
--   in use until   until this time in ms, an instance may begin a load without polling first
--   stored until   until this time in ms, an entry of the format may be left in L1 or L2
-- A format leaves the list when its entries have expired, so the list needs no other limit.
--
-- A caller passes its format as "<id> <lease in ms> <retention in ms>" (key_format.go), or as '' if
-- it is given key texts and so has no format.

local function readKeyFormats(log)
  local formats = {}
  for id, inUseUntil, storedUntil in string.gmatch(log.keyFormats, ' (%x+),(%d+),(%d+)') do
    formats[#formats + 1] = {id = id, inUseUntil = inUseUntil + 0, storedUntil = storedUntil + 0}
  end
  return formats
end

-- isOnlyKeyFormat reports whether the caller's format is the only one listed.
local function isOnlyKeyFormat(log, keyFormat)
  local formats = readKeyFormats(log)
  return #formats == 1 and formats[1].id == string.match(keyFormat, '^%x+')
end

-- writeKeyFormats stores the formats whose deadline, 'inUseUntil' or 'storedUntil', lies ahead.
local function writeKeyFormats(log, formats, deadline)
  log.keyFormats = ''
  for _, f in ipairs(formats) do
    if f[deadline] > NOW_MS then
      log.keyFormats = log.keyFormats .. string.format(' %s,%.0f,%.0f', f.id, f.inUseUntil, f.storedUntil)
    end
  end
  redis.call('HSET', LOG, 'spellings', log.keyFormats)
end

-- renewKeyFormat lists the caller's format, or extends its listing. It returns whether another
-- format may have entries, and whether the caller's was already listed.
local function renewKeyFormat(log, keyFormat)
  local id, lease, retention = string.match(keyFormat, '^(%x+) (%d+) (%d+)$')
  if not id then return false, true end

  local formats = readKeyFormats(log)
  local own, hasOther = nil, false
  for _, format in ipairs(formats) do
    if format.id == id then
      own = format
    elseif format.storedUntil > NOW_MS then
      hasOther = true
    end
  end
  local wasListed = own ~= nil and own.storedUntil > NOW_MS
  if not own then
    own = {id = id, inUseUntil = 0, storedUntil = 0}
    formats[#formats + 1] = own
  end

  if own.inUseUntil < NOW_MS + lease or own.storedUntil < NOW_MS + lease + retention then
    local MARGIN = 1.25 -- The listing runs longer than it must, so that most calls write nothing.
    local inUseUntil = NOW_MS + math.floor(lease * MARGIN)
    own.inUseUntil = math.max(own.inUseUntil, inUseUntil)
    own.storedUntil = math.max(own.storedUntil, inUseUntil + retention)
    writeKeyFormats(log, formats, 'storedUntil')
  end
  return hasOther, wasListed
end

-- dropUnusedKeyFormats unlists the formats that are out of use. Only a Clear may call it, because
-- the Clear removes their entries.
local function dropUnusedKeyFormats(log)
  if log.keyFormats == '' then return end
  writeKeyFormats(log, readKeyFormats(log), 'inUseUntil')
end

-- log.lua: helpers that read a cache's invalidation log. Every script here includes them first.
--
-- The log is the hash at KEYS[1]. Releases share it, so its fields keep these names:
--   epoch         the current epoch, which only rises; L2 entries of any other epoch are misses
--   first         the epoch that began with the cache's first start, and not with a write
--   head, stamp   the sequence number and the ID of the newest record
--   tail, size    the sequence number of the oldest record, and the weight of all (see weight)
--   r<seq>        a record: "<kind> <epoch> <seq> <previous record's ID> <ID> <key or tag IDs>"
--   t<index>      the tag log: copies of the tag records, which are kept for longer
--   thead, ttail, tsize   the tag log's newest index, oldest index and weight
--   floor         the sequence number of the newest record that has left the tag log
--   marked        the sequence number of the newest tag record in this epoch, or 0
--   forms         the last epoch in which the tag of a canonical form was deleted
--   cleared       the token of the last ClearOnce
--   readers       the names of the Strict readers, separated by spaces
--   l<reader>     a reader's lease: "<expiry in ms> <sequence number that it has acknowledged>"
--   leases, longest   the state that reveals a loss of leases (leases.lua)
--   spellings     the key formats in use (key_formats.lua)
--   lag           the longest ReplicaLag in the fleet (replica_lag.lua)
--   pace          the spacing of notifications (pace.lua)
--   rules         the rules by which followers invalidate the cache, separated by spaces
--   v<rule>       a rule's checkpoint: "<time in microseconds> <source position>"

local LOG = KEYS[1]
local RECORDS, TAG_RECORDS = 'r', 't' -- These prefix the fields of the log and of the tag log.
local MAX_LOG_WEIGHT, MAX_TAG_LOG_WEIGHT = 65536, 131072
local PAGE_BYTES = 224 * 1024 -- A page and one more record fit within redisx.SmallBytes.

--include lua/clock.lua for NOW_MICROS, NOW_MS and int, which all the scripts and helpers here use

-- openLog returns the log's main fields. It deletes a damaged log. If the log was damaged or
-- missing, isNew is true, and the log exists only once the script has started an epoch.
--
-- openLog starts with a write that changes nothing. A replica refuses that write, as does a primary
-- that is short of replicas. After it, a server at maxmemory lets the script go on writing, which
-- is safe because the log's size is bounded.
local function openLog()
  if type(redis.pcall('HDEL', LOG, '')) ~= 'number' then
    redis.call('DEL', LOG) -- Either the key is not a hash, or this raises the same refusal.
  end

  local epoch, head, headID, tail, size, readers, pace, leases, longest, keyFormats, lag = unpack(
    redis.call('HMGET', LOG, 'epoch', 'head', 'stamp', 'tail', 'size',
      'readers', 'pace', 'leases', 'longest', 'spellings', 'lag'))
  local log = {
    epoch = tonumber(epoch or ''), head = tonumber(head or ''), headID = headID,
    tail = tonumber(tail or ''), size = tonumber(size or ''),
    readers = readers or '', pace = pace or '', leases = leases or '', longest = longest or '',
    keyFormats = keyFormats or '', replicaLag = lag or '',
  }
  if log.epoch and log.head and log.headID and log.tail and log.size then return log end

  redis.call('DEL', LOG)
  return {
    isNew = true, epoch = 0, head = 0, headID = '0', tail = 1, size = 0,
    readers = '', pace = '', leases = '', longest = '', keyFormats = '', replicaLag = '',
  }
end

-- weight returns a record's size, in units of one key or tag ID. Its other parts take about three.
local function weight(record)
  local ID_DIGITS, OVERHEAD = 16, 3
  return OVERHEAD + math.floor(#string.match(record, '%x*$') / ID_DIGITS)
end

-- readPage returns the records from first to last, or as many as fill a page. A missing record is
-- ''. prefix is RECORDS or TAG_RECORDS.
local function readPage(prefix, first, last)
  local MAX_BATCH, FRAMING_BYTES = 256, 8
  local records, bytes = {}, 0
  local batch = 8 -- The first batches are small, in case the records are long.
  while first <= last do
    local fields = {}
    for i = 1, math.min(batch, last - first + 1) do fields[i] = prefix .. int(first + i - 1) end
    for _, record in ipairs(redis.call('HMGET', LOG, unpack(fields))) do
      records[#records + 1] = record or ''
      bytes = bytes + #(record or '') + FRAMING_BYTES
      if bytes >= PAGE_BYTES then return records end
    end
    first = first + #fields
    batch = math.min(2 * batch, MAX_BATCH)
  end
  return records
end

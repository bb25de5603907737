-- ledger.lua: helpers that the ledger's scripts share. The ledger is the hash at KEYS[1]:
--   epoch                 entries of any other epoch are misses; it only rises
--   head, stamp           number and stamp of the newest record
--   tail, size, r<seq>    the log: its oldest number, its weight, its records
--   marked                number of the newest tag record in this epoch
--   forms                 the last epoch in which the tag of a canonical form was deleted
--   thead, ttail, tsize, t<n>   the tag log: copies of the tag records, kept for longer
--   floor                 number of the newest tag record that has left the tag log
--   cleared               the token of the last Clear that was to happen only once
--   readers, l<reader>    Strict readers, and each one's lease: "<expiry ms> <acknowledged number>"
--   leases, longest       what shows a loss of leases: see leases.lua
--   spellings             how instances turn keys into text: see spellings.lua
--   pace                  how hints are spaced: see pace.lua
--   rules, v<rule>        the rules that follow a database, and each one's voucher: "<time in microseconds> <mark>"
-- A record is "<kind> <epoch> <seq> <previous stamp> <stamp> <ids>".

local LEDGER = KEYS[1]
local LOG_CAP, TAG_LOG_CAP = 65536, 131072
local PAGE_BYTES = 224 * 1024 -- with one more record, still within link's LightBytes

local function int(n) return string.format('%.0f', n) end

local function micros()
  local time = redis.call('TIME')
  return time[1] * 1000000 + time[2]
end

-- Every script opens with a write. A replica refuses it, as does a primary short of replicas, and after it a
-- server at maxmemory lets the script go on, which is safe because the ledger is bounded.
local function open()
  if type(redis.pcall('HDEL', LEDGER, '')) ~= 'number' then
    redis.call('DEL', LEDGER) -- not a hash; or this raises the same refusal
  end
  local f = redis.call('HMGET', LEDGER, 'epoch', 'head', 'stamp', 'tail', 'size', 'readers', 'pace', 'leases', 'longest', 'spellings')
  local log = {epoch = tonumber(f[1] or ''), head = tonumber(f[2] or ''), stamp = f[3],
    tail = tonumber(f[4] or ''), size = tonumber(f[5] or ''), readers = f[6] or '', pace = f[7] or '',
    leases = f[8] or '', longest = f[9] or '', spellings = f[10] or ''}
  if log.epoch and log.head and log.stamp and log.tail and log.size then return log end
  redis.call('DEL', LEDGER)
  return {epoch = 0, head = 0, stamp = '0', tail = 1, size = 0, readers = '', pace = '',
    leases = '', longest = '', spellings = '', fresh = true}
end

-- A weight counts IDs, of 16 hex digits each. The rest of a record takes about as much as three.
local function weight(record) return 3 + math.floor(#string.match(record, '%x*$') / 16) end

-- Returns the records of a log from first on, up to last or until they fill a page.
local function page(prefix, first, last)
  local records, bytes, step = {}, 0, 8 -- few at first, in case they are long
  while first <= last do
    local fields = {}
    for i = 1, math.min(step, last - first + 1) do fields[i] = prefix .. int(first + i - 1) end
    for _, record in ipairs(redis.call('HMGET', LEDGER, unpack(fields))) do
      records[#records + 1], bytes = record or '', bytes + #(record or '') + 8
      if bytes >= PAGE_BYTES then return records end
    end
    first, step = first + #fields, math.min(2 * step, 256)
  end
  return records
end

-- Drops the oldest records of a log until it fits. Returns its tail, its size and the last one dropped.
local function trim(prefix, tail, head, size, cap)
  local dropped
  while size > cap and tail < head do
    dropped = redis.call('HGET', LEDGER, prefix .. int(tail)) or ''
    redis.call('HDEL', LEDGER, prefix .. int(tail))
    tail, size = tail + 1, size - weight(dropped)
  end
  return tail, size, dropped
end

-- Reports whether the caller's spelling is the only one listed. Every write asks, so it parses little.
local function isSoleSpelling(log, spelling)
  if log.spellings == '' then return spelling == '' end -- The Lua of miniredis cannot search past a string's end.
  return string.sub(log.spellings, 2, 17) == string.sub(spelling, 1, 16) and not string.find(log.spellings, ' ', 2, true)
end

local function lease(reader)
  local expiry, acked = string.match(redis.call('HGET', LEDGER, 'l' .. reader) or '', '^(%d+) (%d+)$')
  return tonumber(expiry or 0), tonumber(acked or 0)
end

-- Forgets the readers whose leases have ended. Returns {reader, expiry, ...} of the rest.
local function liveReaders(log, now)
  local live, names, ended = {}, {}, false
  for reader in string.gmatch(log.readers, '%S+') do
    local expiry = lease(reader)
    if expiry > now then
      names[#names + 1] = reader
      live[#live + 1] = reader
      live[#live + 1] = expiry
    else
      ended = true
      redis.call('HDEL', LEDGER, 'l' .. reader)
    end
  end
  if ended then
    log.readers = table.concat(names, ' ')
    redis.call('HSET', LEDGER, 'readers', log.readers)
  end
  return live
end

-- queue.lua: one use of a relay's queue, the hash at KEYS[1]. Only its reader creates it or keeps
-- it from expiring.
--   reader, tables   who reads it, and what that subscribes to
--   token            what the reader wants a checkpoint to echo
--   stream           names the present run of entries, which are numbered from 1 and never change
--   first, next      the oldest entry that is kept, and the one to come
--   size             of those that are kept
--   e<number>        an entry
-- KEYS  1 the queue
-- ARGV  1 channel, 2 topic, 3 the operation, then for
--   peek    nothing
--           Reply {tables, token}, which are '' if there is no queue
--   append  4 stream, 5 the entry's number (1 starts the stream), 6 the entry
--           Reply {'ok'}, {'full'}, or {'lost'} if the entry does not continue the queue
--   open    4 reader, 5 milliseconds to keep the queue, 6 tables
--           Reply {'ok', stream, first}
--   read    4 reader, 5 milliseconds to keep the queue, 6 token, 7 stream, 8 the first entry wanted,
--           9 the last entry that no later reader needs
--           Reply {'ok', stream, the number of the first entry, entry, ...}, or {'lost'} if the
--           caller is not the reader. Of another stream it returns the oldest entries.

local MAX_SIZE, MAX_REPLY, LEAST_SIZE = 8 * 1024 * 1024, 1024 * 1024, 2048
local QUEUE, operation = KEYS[1], ARGV[3]

local function int(n) return string.format('%.0f', n) end

-- A small entry counts as LEAST_SIZE, which bounds the number of entries too.
local function sizeOf(entry) return math.max(#entry, LEAST_SIZE) end

if type(redis.pcall('HDEL', QUEUE, '')) ~= 'number' then redis.call('DEL', QUEUE) end -- as in ledger.lua
local f = redis.call('HMGET', QUEUE, 'reader', 'token', 'stream', 'first', 'next', 'size')
local reader, token, stream = f[1], f[2] or '', f[3] or ''
local first, nextEntry, size = tonumber(f[4] or 1), tonumber(f[5] or 1), tonumber(f[6] or 0)

local function save()
  redis.call('HSET', QUEUE, 'stream', stream, 'first', int(first), 'next', int(nextEntry), 'size', int(size))
end

local function dropFirst()
  size = size - sizeOf(redis.call('HGET', QUEUE, 'e' .. int(first)) or '')
  redis.call('HDEL', QUEUE, 'e' .. int(first))
  first = first + 1
end

if operation == 'peek' then
  return {redis.call('HGET', QUEUE, 'tables') or '', token}
end

if operation == 'open' then
  redis.call('HSET', QUEUE, 'reader', ARGV[4], 'tables', ARGV[6])
  redis.call('PEXPIRE', QUEUE, ARGV[5])
  return {'ok', stream, first}
end

if operation == 'append' then
  local number = tonumber(ARGV[5])
  if not reader then return {'lost'} end
  if number == 1 and stream ~= ARGV[4] then
    while first < nextEntry do dropFirst() end
    stream, first, nextEntry, size = ARGV[4], 1, 1, 0
  end
  if stream ~= ARGV[4] or number > nextEntry then return {'lost'} end
  if number < nextEntry then return {'ok'} end -- It has run before.
  if size >= MAX_SIZE then return {'full'} end
  redis.call('HSET', QUEUE, 'e' .. int(number), ARGV[6])
  nextEntry, size = number + 1, size + sizeOf(ARGV[6])
  save()
  announce(ARGV[1], ARGV[2] .. ' f appended')
  return {'ok'}
end

if reader ~= ARGV[4] then return {'lost'} end
redis.call('PEXPIRE', QUEUE, ARGV[5])
if token ~= ARGV[6] then
  redis.call('HSET', QUEUE, 'token', ARGV[6])
  announce(ARGV[1], ARGV[2] .. ' f report')
end
local from = first
if stream == ARGV[7] then
  -- Entries that have been read also go when room is short, or a full queue could never take the
  -- checkpoint that lets its reader confirm them.
  local wanted, confirmed = math.min(tonumber(ARGV[8]), nextEntry), tonumber(ARGV[9])
  while first < wanted and (first <= confirmed or size > MAX_SIZE / 2) do dropFirst() end
  if first > from then save() end
  from = math.max(first, tonumber(ARGV[8]))
end
local reply, replySize = {'ok', stream, from}, 0
for number = from, nextEntry - 1 do
  if replySize >= MAX_REPLY then break end
  local entry = redis.call('HGET', QUEUE, 'e' .. int(number)) or ''
  reply[#reply + 1] = entry
  replySize = replySize + sizeOf(entry)
end
return reply

-- queue.lua performs one operation on a relay queue. Only the queue's reader creates it or keeps it
-- from expiring. The script uses announce, from redisx/announce.lua, to publish notifications.
--
-- The queue is a hash:
--   reader, tables  the reader's ID, and the tables that it subscribes to
--   token           the text that the reader wants the leader to echo after its next barrier
--   stream          the ID of the current run of messages, which are numbered from 1
--   first, next     the numbers of the oldest message that is kept, and of the next to be appended
--   size            the total size of the messages that are kept
--   e<number>       a message, which never changes
--
-- KEYS  1 the queue
-- ARGV  1 channel, 2 topic, 3 the name of one of the operations below, and then its parameters
-- Reply {stream, a message's number, texts...} as each operation describes, or {'full'} or {'lost'}

local QUEUE = KEYS[1]
local channel, topic = ARGV[1], ARGV[2]
local operation = ARGV[3]

local APPENDED, REPORT_NOW = ' f appended', ' f report' -- These notifications follow the topic.
local MAX_QUEUE_SIZE, MAX_REPLY_SIZE = 8 * 1024 * 1024, 1024 * 1024
local MIN_MESSAGE_SIZE = 2048

local function int(n) return string.format('%.0f', n) end
local function messageField(number) return 'e' .. int(number) end

-- A small message counts as MIN_MESSAGE_SIZE, which bounds the number of messages too.
local function sizeOf(message) return math.max(#message, MIN_MESSAGE_SIZE) end

-- Open with a write, which a replica refuses, and after which a server at maxmemory lets the script
-- go on. The write also detects a key of another type.
if type(redis.pcall('HDEL', QUEUE, '')) ~= 'number' then redis.call('DEL', QUEUE) end
local fields = redis.call('HMGET', QUEUE, 'reader', 'token', 'stream', 'first', 'next', 'size')
local reader, token = fields[1], fields[2] or ''
local stream = fields[3] or ''
local first, nextNumber = tonumber(fields[4] or 1), tonumber(fields[5] or 1)
local size = tonumber(fields[6] or 0)

local function save()
  redis.call('HSET', QUEUE,
    'stream', stream, 'first', int(first), 'next', int(nextNumber), 'size', int(size))
end

local function dropFirst()
  size = size - sizeOf(redis.call('HGET', QUEUE, messageField(first)) or '')
  redis.call('HDEL', QUEUE, messageField(first))
  first = first + 1
end

-- append adds a message. Number 1 of another stream replaces the queue's contents.
-- It replies {stream, number}, {'full'}, or {'lost'} if the message does not continue the queue.
local function append(messageStream, number, message)
  if not reader then return {'lost'} end
  if number == 1 and stream ~= messageStream then
    while first < nextNumber do dropFirst() end
    stream = messageStream
    first, nextNumber = 1, 1
    size = 0
  end
  if stream ~= messageStream or number > nextNumber then return {'lost'} end
  if number < nextNumber then return {stream, number} end -- The call is a retry.
  if size >= MAX_QUEUE_SIZE then return {'full'} end

  redis.call('HSET', QUEUE, messageField(number), message)
  nextNumber = number + 1
  size = size + sizeOf(message)
  save()
  announce(channel, topic .. APPENDED)
  return {stream, number}
end

-- open makes the caller the queue's reader. It replies {stream, first}.
local function open(caller, ttlMs, tables)
  redis.call('HSET', QUEUE, 'reader', caller, 'tables', tables)
  redis.call('PEXPIRE', QUEUE, ttlMs)
  return {stream, first}
end

-- read drops the messages up to confirmed, and returns some from wanted on, or the oldest ones if
-- the stream has changed. It replies {stream, the first message's number, message, ...}, or
-- {'lost'} if the caller is not the reader.
local function read(caller, ttlMs, newToken, wantedStream, wanted, confirmed)
  if reader ~= caller then return {'lost'} end
  redis.call('PEXPIRE', QUEUE, ttlMs)
  if token ~= newToken then
    redis.call('HSET', QUEUE, 'token', newToken)
    announce(channel, topic .. REPORT_NOW)
  end

  local from = first
  if stream == wantedStream then
    -- Messages that are read but not confirmed are also dropped when space is short. Otherwise a
    -- full queue could never take the marker that lets its reader confirm them.
    local unread = math.min(wanted, nextNumber)
    while first < unread and (first <= confirmed or size > MAX_QUEUE_SIZE / 2) do dropFirst() end
    if first > from then save() end
    from = math.max(first, wanted)
  end

  local reply, replySize = {stream, from}, 0
  for number = from, nextNumber - 1 do
    if replySize >= MAX_REPLY_SIZE then break end
    local message = redis.call('HGET', QUEUE, messageField(number)) or ''
    reply[#reply + 1] = message
    replySize = replySize + sizeOf(message)
  end
  return reply
end

-- peek replies {stream, first, tables, token}. The last two are '' if there is no queue.
if operation == 'peek' then return {stream, first, redis.call('HGET', QUEUE, 'tables') or '', token} end
if operation == 'open' then return open(ARGV[4], ARGV[5], ARGV[6]) end
if operation == 'append' then return append(ARGV[4], tonumber(ARGV[5]), ARGV[6]) end
return read(ARGV[4], ARGV[5], ARGV[6], ARGV[7], tonumber(ARGV[8]), tonumber(ARGV[9]))

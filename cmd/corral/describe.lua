-- describe.lua reads a lock of any kind, and writes nothing. It is a script so that it sees one
-- consistent state, and so that a proxy which ignores hash tags routes it to the server where the
-- lock's own scripts have put their keys.
-- KEYS  1 the lock; 2 its fencing counter; 3 the waiting writer; 4 the fair queue;
--       5 Redisson's deadlines for that queue; 6 the deadlines of Go waiters
-- ARGV  1 the most waiters to list; 2 the most fields to read; 3 the most bytes of a field or value
-- Reply 1 'none', 'string', 'hash' or 'other', which includes anything with too long a value
--       2 the lock's PTTL; 3 its number of fields
--       4 {field, value, ...} or {the string}; a hash with too many fields gives only its mode
--       5 the counter, or ''; 6 the waiting writer, or ''; 7 the queue's length
--       8 {waiter, 1 if it is overdue or else 0, ...}

local call, try = redis.call, redis.pcall
local LOCK, COUNTER, WAITING_WRITER, QUEUE, DEADLINES, GO_DEADLINES = unpack(KEYS)
local maxListed, maxFields, maxBytes = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])

-- Runs HLEN or STRLEN on the lock. Returns nil if the key has the wrong type for the command. After
-- any other error, the command is run again with call, so that the script fails with that error.
local function size(command)
  local reply = try(command, LOCK)
  if type(reply) == 'number' then return reply end
  if type(reply) == 'table' and not string.find(reply.err, 'WRONGTYPE') then call(command, LOCK) end
end

-- Returns parts 1, 3 and 4 of the reply.
local function readLock()
  local fieldCount = size('HLEN')
  if fieldCount == 0 then return 'none', 0, {} end
  if not fieldCount then
    local bytes = size('STRLEN')
    if bytes and bytes <= maxBytes then return 'string', 1, {call('GET', LOCK)} end
    return 'other', 0, {}
  end
  local contents = fieldCount <= maxFields and call('HGETALL', LOCK) or {'mode', call('HGET', LOCK, 'mode') or ''}
  for _, text in ipairs(contents) do
    if #text > maxBytes then return 'other', 0, {} end
  end
  return 'hash', fieldCount, contents
end

local time = call('TIME')
local nowMs = time[1] * 1000 + time[2] / 1000
local queue = {}
for _, waiter in ipairs(call('LRANGE', QUEUE, 0, maxListed - 1)) do
  local deadline = call('ZSCORE', GO_DEADLINES, waiter) or call('ZSCORE', DEADLINES, waiter) or 0
  queue[#queue + 1] = waiter
  queue[#queue + 1] = tonumber(deadline) <= nowMs and 1 or 0
end

local keyType, fieldCount, contents = readLock()
local token, writer = call('GET', COUNTER) or '', call('GET', WAITING_WRITER) or ''
return {keyType, call('PTTL', LOCK), fieldCount, contents, token, writer, call('LLEN', QUEUE), queue}

-- describe.lua: reads a lock of any kind, and writes nothing. It is a script so that it sees one moment, and so that a
-- proxy which ignores hash tags sends it where the lock's own scripts have put their keys.
-- KEYS  1 the lock, 2 its fencing counter, 3 the writer that waits, 4 the fair queue, 5 Redisson's deadlines,
--       6 the deadlines of Go waiters
-- ARGV  1 the most waiters to list, 2 the most fields to read, 3 the most bytes of a value
-- Reply {'none', 'string', 'hash' or 'other'; the lock's PTTL; its number of fields; {field, value, ...}, or {the string};
--       the counter or ''; the writer or ''; the queue's length; {waiter, 1 if it is overdue or else 0, ...}}
--       A hash with too many fields gives only its mode. One with a value that is too long is 'other', as is such a string.

local call, try, LOCK = redis.call, redis.pcall, KEYS[1]
local maxListed, maxFields, maxBytes = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])

-- Returns nil if the lock has another type than command is for.
local function size(command)
  local reply = try(command, LOCK)
  if type(reply) == 'number' then return reply end
  if type(reply) == 'table' and not string.find(reply.err, 'WRONGTYPE') then call(command, LOCK) end -- fails the script
end

local function contents()
  local fields = size('HLEN')
  if fields == 0 then return 'none', 0, {} end
  if not fields then
    local bytes = size('STRLEN')
    if bytes and bytes <= maxBytes then return 'string', 1, {call('GET', LOCK)} end
    return 'other', 0, {}
  end
  local words = fields <= maxFields and call('HGETALL', LOCK) or {'mode', call('HGET', LOCK, 'mode') or ''}
  for _, word in ipairs(words) do
    if #word > maxBytes then return 'other', 0, {} end
  end
  return 'hash', fields, words
end

local time, queue = call('TIME'), {}
for _, waiter in ipairs(call('LRANGE', KEYS[4], 0, maxListed - 1)) do
  local deadline = call('ZSCORE', KEYS[6], waiter) or call('ZSCORE', KEYS[5], waiter) or 0
  queue[#queue + 1] = waiter
  queue[#queue + 1] = tonumber(deadline) <= time[1] * 1000 + time[2] / 1000 and 1 or 0
end

local form, fields, words = contents()
return {form, call('PTTL', LOCK), fields, words, call('GET', KEYS[2]) or '', call('GET', KEYS[3]) or '', call('LLEN', KEYS[4]), queue}

-- finish.lua: for each key, ends a load and wakes those who wait. If its grant still stands, the
-- value is stored. If not, it is left for a moment at the grant's hand-off, for those who waited for
-- that grant. An empty hand-off tells them that the load had nothing to give.
-- KEYS  for each key: its entry, its lock, the grant's hand-off
-- ARGV  1 channel, 2 cache name, 3 the lease in ms, 4 the cache's fingerprint, 5 how many ms it keeps
--       a stale value, then for each key: its id, the token, the outcome (s store, d delete the entry,
--       f failed, r release), a time in ms (s: the TTL; f: the backoff), the entry
-- Reply for each key: 1, 0 (the grant was revoked or has expired), or an error (not stored)

local HANDOFF_MS, MAX_OTHERS = 3000, 2

local function micros()
  local time = redis.call('TIME')
  return time[1] * 1000000 + time[2]
end

-- Returns the entries at key that other versions of the program can still use, end to end.
local function others(key)
  local stored, kept, at = redis.pcall('GET', key), {}, 0
  while type(stored) == 'string' and #kept < MAX_OTHERS and #stored - at >= HEADER and string.byte(stored, at + 1) == 2 do
    local length = lengthAt(stored, at)
    if length < HEADER or at + length > #stored then break end
    if string.sub(stored, at + 7, at + 14) ~= ARGV[4] and integer(stored, at + 39, at + 46) + ARGV[5] * 1000 > micros() then
      kept[#kept + 1] = string.sub(stored, at + 1, at + length)
    end
    at = at + length
  end
  return table.concat(kept)
end

local refusal -- after one, DEL has lifted maxmemory for this script: store no more

-- Puts value, which may be empty, in place of this version's entry. Returns a refusal, or nil.
local function replace(key, value, ms)
  local first = value ~= '' and not refusal and redis.pcall('SET', key, value, 'NX', 'PX', ms)
  if first and not first.err then return end
  local rest = others(key)
  if rest ~= '' then ms = string.format('%.0f', math.max(ms, redis.call('PTTL', key), 1)) end
  local wanted = value ~= '' or rest ~= ''
  if wanted and not refusal then
    local reply = redis.pcall('SET', key, value .. rest, 'PX', ms)
    if type(reply) ~= 'table' or not reply.err then return end
    refusal = reply
  end
  redis.call('DEL', key)
  return value ~= '' and refusal or nil
end

local replies, woken = {}, {}
for i = 1, #KEYS / 3 do
  local entry, lock, handoff = KEYS[3 * i - 2], KEYS[3 * i - 1], KEYS[3 * i]
  local id, mine, outcome, ms, value = unpack(ARGV, 5 * i + 1, 5 * i + 5)
  local flag, failures, _, token = readLock(lock)
  if token ~= mine then
    local deposed = writeRefusal(lock)
    if deposed then return deposed end
    replies[i], woken[#woken + 1] = 0, id -- the lock that said whether anybody waits is gone
    if outcome ~= 'r' and not refusal then redis.pcall('SET', handoff, value, 'PX', HANDOFF_MS) end
  else
    replies[i] = (outcome == 's' or outcome == 'd') and replace(entry, value, ms) or 1
    redis.call('DEL', lock)
    if outcome == 'f' then
      writeLock(lock, '-', failures + 1, math.floor(micros() / 1000) + ms, '', string.format('%.0f', 2 * (ms + ARGV[3])))
    end
    if flag == 'w' then
      woken[#woken + 1] = id
      if outcome == 'd' or replies[i] ~= 1 then redis.pcall('SET', handoff, '', 'PX', HANDOFF_MS) end
    end
  end
end

if #woken > 0 then announce(ARGV[1], ARGV[2] .. ' w ' .. table.concat(woken)) end
return replies

-- finish.lua: for each key, ends a load if its grant still stands, and wakes those who wait.
-- KEYS  for each key: its entry, its lock
-- ARGV  1 channel, 2 cache name, 3 the lease in ms, then for each key: its id, the token,
--       the outcome (s store, d delete the entry, f failed, r release), the TTL in ms, the entry
-- Reply for each key: 1, 0 (the grant was revoked or has expired), or an error (not stored)

local FIRST_BACKOFF, LAST_BACKOFF = 250, 8000
local replies, woken = {}, {}
local refusal -- after one, DEL has lifted maxmemory for this script: store no more

for i = 1, #KEYS / 2 do
  local entry, lock = KEYS[2 * i - 1], KEYS[2 * i]
  local id, mine, outcome, ttl, value = unpack(ARGV, 5 * i - 1, 5 * i + 3)
  local flag, failures, _, token = readLock(lock)
  replies[i] = token == mine and 1 or 0
  if token == mine then
    if outcome == 's' then
      local stored = refusal or redis.pcall('SET', entry, value, 'PX', ttl)
      if type(stored) == 'table' and stored.err then
        refusal, replies[i], outcome = stored, stored, 'd'
      end
    end
    if outcome == 'd' then redis.call('DEL', entry, lock) else redis.call('DEL', lock) end
    if outcome == 'f' then
      local time = redis.call('TIME')
      local backoff = math.min(FIRST_BACKOFF * 2 ^ math.min(failures, 16), LAST_BACKOFF)
      local notBefore = time[1] * 1000 + math.floor(time[2] / 1000) + backoff
      writeLock(lock, '-', failures + 1, notBefore, '', string.format('%.0f', 2 * (backoff + ARGV[3])))
    end
    if flag == 'w' then woken[#woken + 1] = id end
  end
end

if #woken > 0 then redis.pcall('PUBLISH', ARGV[1], ARGV[2] .. ' w ' .. table.concat(woken)) end
return replies

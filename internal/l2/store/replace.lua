-- replace.lua: the second half of a Set. For each key, puts its value in place of every version's entry,
-- unless a later write has taken effect. Either way nothing from before the Set is left. A copy that runs
-- again, or late, finds no lock of its own and no such entry. The ledger record that follows wakes the waiters.
-- KEYS  for each key: its entry, its lock
-- ARGV  for each key: the token, Redis's time in microseconds when that was granted, the TTL in ms,
--       the entry ('': only remove)
-- Reply for each key: 1, 0 (a later write stands), or an error (not stored, but removed)

local AT_LOADED = 30
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]

-- Returns when the load of the first entry at key began, or nil if there is none. That is 0 if it
-- cannot be known: of something else, of several versions, or by the clock of an earlier primary.
local function loadedAt(key)
  local stored = redis.pcall('GET', key)
  if not stored then return nil end
  if type(stored) ~= 'string' or #stored < HEADER then return 0 end
  local at = integer(stored, AT_LOADED + 1, AT_LOADED + 8)
  local alone = string.byte(stored) == 1 or lengthAt(stored, 0) == #stored
  return alone and at <= now and at or 0
end

local replies, refusal = {}, nil -- after one, DEL has lifted maxmemory for this script: store no more
for i = 1, #KEYS / 2 do
  local entry, lock = KEYS[2 * i - 1], KEYS[2 * i]
  local mine, granted, ms, value = unpack(ARGV, 4 * i - 3, 4 * i)
  local flag, _, since, token = readLock(lock)
  local ofASet = token ~= '' and since > 0
  local stores, removes = token == mine, token == mine
  if not stores then
    -- Every other write removes the entry and the lock. So if later Sets have had the lock and stored
    -- nothing, or an older entry is there, no write has taken effect since this one began.
    local loaded, began = loadedAt(entry), tonumber(granted)
    removes = loaded and (loaded < began or began > now)
    stores = began <= now and (ofASet and since <= began or removes and loaded > 0)
    removes = removes or stores
  end

  replies[i] = stores and 1 or 0
  if stores and value ~= '' then
    local reply = refusal or redis.pcall('SET', entry, value, 'PX', ms)
    if reply.err then refusal, replies[i] = reply, reply end
    removes = reply.err
  end
  if removes then redis.call('DEL', entry) end
  if token == mine or not ofASet then -- a load's lock may be older than a seize that a failover lost
    redis.call('DEL', lock)
  elseif stores or removes then
    local left = math.max(redis.call('PTTL', lock), 1)
    redis.call('DEL', lock) -- as in seize.lua
    writeLock(lock, flag, 0, now, token, left)
  end
end
return writeRefusal(KEYS[2]) or replies

-- fetch.lua: for each key, returns its entry, or grants its load lock, or says who has that.
-- KEYS  the ledger (left out on Cluster), then for each key: its entry, its lock
-- ARGV  1 the lease in ms, then for each key: '' to read only, or
--       "<mode> <owner> <failure limit> <print>": mode is l (load) or r (background refresh);
--       a limit of 0 is none; an entry that starts as print does, after its '=', counts as absent
-- Reply for each key: the entry, 0 (missing), {1, token} (granted), {2, token, ms left, failures}
--       (held), {3} (too many failures), {4} (refreshes are backing off), or an error;
--       then "<Redis's time: seconds> <microseconds>", and with a ledger " <epoch> <newest tag record>"

local count = #ARGV - 1
local first = #KEYS - 2 * count -- keys before the first entry
local time = redis.call('TIME')

-- A Cluster node that has become a replica runs the scripts of a ReadOnly client without
-- redirecting them. A write that changes nothing makes it refuse.
if first == 0 then
  local refusal = redis.pcall('HDEL', KEYS[2], '')
  if type(refusal) == 'table' and refusal.err and not string.find(refusal.err, 'WRONGTYPE') then return refusal end
end

local function claim(key, mode, owner, limit)
  local flag, failures, notBefore, token = readLock(key)
  if not owns(owner, token) then -- else this command is running again
    if limit > 0 and failures >= limit then return {3} end
    local left = token ~= '' and redis.call('PTTL', key) or -1
    if left >= 0 then
      if flag ~= 'w' then redis.pcall('SETRANGE', key, 0, 'w') end
      return {2, token, left, failures}
    end
    if mode == 'r' and time[1] * 1000 + time[2] / 1000 < notBefore then return {4} end
    token = newToken(owner, time)
  end
  return writeLock(key, flag, failures, 0, token, ARGV[1]) or {1, token}
end

local names = {}
for i = 1, count do names[i] = KEYS[first + 2 * i - 1] end
local replies = redis.call('MGET', unpack(names)) -- a key of another type reads as missing

for i = 1, count do
  local entry, terms = replies[i], ARGV[i + 1]
  if terms == '' then
    replies[i] = entry or 0
  elseif not entry or string.find(terms, '=', 1, true) then
    local mode, owner, limit, unwanted = string.match(terms, '^(%a) (%S+) (%d+) (.*)$')
    if not entry or unwanted == '=' .. string.sub(entry, 1, 7) then
      replies[i] = claim(KEYS[first + 2 * i], mode, owner, tonumber(limit))
    end
  end
end

local shared = time[1] .. ' ' .. time[2]
if first > 0 then
  local ledger = redis.pcall('HMGET', KEYS[1], 'epoch', 'marked')
  shared = shared .. ' ' .. (ledger[1] or '0') .. ' ' .. (ledger[2] or '0')
end
replies[count + 1] = shared
return replies

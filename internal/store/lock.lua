-- lock.lua: helpers for the load lock, a string "<flag> <failures> <not before> <token>".
--   flag        'w' once somebody waits for it, else '-'
--   failures    loads that have failed in a row
--   not before  Redis's time in ms before which no background refresh starts
--   token       "<owner>.<Redis's time in microseconds>", so that no two grants are alike;
--               empty when the lock is free and only remembers failures

-- Returns flag, failures, not before, token. Anything else at the key is a free lock.
local function readLock(key)
  local value = redis.pcall('GET', key)
  if type(value) == 'string' then
    local flag, failures, notBefore, token = string.match(value, '^([-w]) (%d+) (%d+) (%S*)$')
    if flag then return flag, tonumber(failures), tonumber(notBefore), token end
  end
  return '-', 0, 0, ''
end

-- A run can hold one key twice, for two flights that must not both be granted its lock.
local function ownerOf(nonce, place) return place == 1 and nonce or string.format('%s_%d', nonce, place) end

local function owns(owner, token) return string.sub(token, 1, #owner + 1) == owner .. '.' end

local function newToken(owner, time) return owner .. '.' .. time[1] .. '.' .. time[2] end

-- Returns an error reply if Redis refuses, as it does at maxmemory.
local function writeLock(key, flag, failures, notBefore, token, ms)
  local value = string.format('%s %d %.0f %s', flag, failures, notBefore, token)
  local reply = redis.pcall('SET', key, value, 'PX', ms)
  if type(reply) == 'table' and reply.err then return reply end
end

-- lock.lua: helpers that read and write a load lock.
--
-- A load lock is the string "<flag> <failures> <time> <token>":
--   flag       WAITED once somebody waits for the lock, and otherwise NOT_WAITED
--   failures   the number of loads that have failed in a row
--   time       On a free lock, Redis's time in ms at which the backoff after a failure ends.
--              On a Set's lock, Redis's time in microseconds since which no write has taken effect.
--              On a load's lock, 0.
--   token      "<owner>.<seconds>.<microseconds>", which no two leases share. It is empty if the
--              lock is free and only remembers failures.

local WAITED, NOT_WAITED = 'w', '-'

-- readLock returns the flag, failures, time and token. Anything else at the key is a free lock.
local function readLock(key)
  local value = redis.pcall('GET', key)
  if type(value) == 'string' then
    local flag, failures, time, token = string.match(value, '^([-w]) (%d+) (%d+) (%S*)$')
    if flag then return flag, tonumber(failures), tonumber(time), token end
  end
  return NOT_WAITED, 0, 0, ''
end

-- writeLock returns nil, or an error reply if Redis refuses the write, as it does at maxmemory.
local function writeLock(key, flag, failures, time, token, ttlMillis)
  local value = string.format('%s %d %.0f %s', flag, failures, time, token)
  local reply = redis.pcall('SET', key, value, 'PX', ttlMillis)
  if type(reply) == 'table' and reply.err then return reply end
end

-- ownerOf returns the owner for the key at index in this run of a script. The index matters because
-- one run can have the same key twice, for two flights that must not both get its lock. The
-- previous release waits for a handoff only if the token starts with 'h'.
local function ownerOf(nonce, index, instanceHex) return string.format('h%s_%d_%s', nonce, index, instanceHex) end

local function owns(owner, token) return string.sub(token, 1, #owner + 1) == owner .. '.' end

-- newToken takes the reply of TIME.
local function newToken(owner, time) return owner .. '.' .. time[1] .. '.' .. time[2] end

-- lock.lua: helpers for the load lock, a string "<flag> <failures> <not before> <token>".
--   flag        'w' once somebody waits for it, else '-'
--   failures    loads that have failed in a row
--   not before  Redis's time in ms before which only a load that a caller cannot do without starts; or,
--               while a Set has the lock, its time in microseconds since when no write has taken effect
--   token       "<owner>.<Redis's time: seconds>.<microseconds>", so that no two grants are alike;
--               the owner is "<nonce>_<index>_<its instance, in hex>", or of an older release its first parts;
--               it starts with 'h' if its holder will hand over what it loads (finish.lua), and is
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

-- Returns an error reply if Redis refuses, as it does at maxmemory.
local function writeLock(key, flag, failures, notBefore, token, ms)
  local value = string.format('%s %d %.0f %s', flag, failures, notBefore, token)
  local reply = redis.pcall('SET', key, value, 'PX', ms)
  if type(reply) == 'table' and reply.err then return reply end
end

-- add.lua: adds caches to the directory. With no names, it only returns the directory's state.
-- KEYS  1 the directory
-- ARGV  1 to 4 as in directory.lua, 5 and 6 as named below, then the caches' names
-- Reply {the directory's ID, 1 if it has :strict, its version, {name, token, ...} of the caches
--       that must be cleared}

local MAY_HAVE_TAGS = ARGV[5] == '1'
local ANY_STRICT = ARGV[6] == '1'
local FIRST_NAME = 7 -- index in ARGV

--include directory.lua for directory, DIRECTORY, NONCE, int, NOW_MS

-- listAsTagged notes that a cache may have tags. It returns 'ok', or the token of a Clear that the
-- cache needs because earlier tag deletes have missed it.
local function listAsTagged(name, isNew)
  local state = redis.call('HGET', DIRECTORY, '#' .. name)
  if state and not isNew then return state end

  if not state then
    directory.count = directory.count + 1
    redis.call('HSET', DIRECTORY, ':' .. int(directory.count), name)
  end
  state = directory.used and NONCE .. int(NOW_MS) or 'ok'
  directory.version = NONCE
  redis.call('HSET', DIRECTORY, '#' .. name, state, ':count', int(directory.count), ':stamp', directory.version)
  return state
end

if ANY_STRICT and not directory.strict then
  directory.strict = true
  redis.call('HSET', DIRECTORY, ':strict', '')
end

local toClear = {}
for i = FIRST_NAME, #ARGV do
  local name = ARGV[i]
  local isNew = redis.call('HSET', DIRECTORY, name, '') == 1
  local state = MAY_HAVE_TAGS and listAsTagged(name, isNew) or 'ok'
  if state ~= 'ok' then
    toClear[#toClear + 1] = name
    toClear[#toClear + 1] = state
  end
end
return {directory.id, directory.strict and 1 or 0, directory.version, toClear}

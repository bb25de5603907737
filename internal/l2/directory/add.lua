-- add.lua: adds caches to the directory. With no names, it only returns the directory's state.
-- KEYS  1 the directory
-- ARGV  1 to 4 as in directory.lua, 5 '1' if the caches may have tags, 6 '1' if one is also Strict,
--       then their names
-- Reply {id, 1 if it has :strict, stamp, {name, token, ...} of those that must be cleared}

if ARGV[6] == '1' and not directory.strict then
  directory.strict = true
  redis.call('HSET', DIRECTORY, ':strict', '')
end

local count, toClear = directory.count, {}
for i = 7, #ARGV do
  local name = ARGV[i]
  local isNew = redis.call('HSET', DIRECTORY, name, '') == 1
  if ARGV[5] == '1' then
    local state = redis.call('HGET', DIRECTORY, '#' .. name)
    if not state then
      count = count + 1
      redis.call('HSET', DIRECTORY, ':' .. int(count), name)
    end
    if isNew or not state then
      -- Any tags that were deleted by this directory have not been deleted in this cache.
      state = directory.used and ARGV[1] .. int(now) or 'ok'
      directory.stamp = ARGV[1]
      redis.call('HSET', DIRECTORY, '#' .. name, state, ':count', int(count), ':stamp', directory.stamp)
    end
    if state ~= 'ok' then
      toClear[#toClear + 1] = name
      toClear[#toClear + 1] = state
    end
  end
end
return {directory.id, directory.strict and 1 or 0, directory.stamp, toClear}

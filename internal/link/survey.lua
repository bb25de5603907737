-- survey.lua: writes keys of many slots on whichever server runs it, or removes those that are left.
-- KEYS  scratch keys
-- ARGV  1 mark or sweep
-- Reply how many of the keys there were

local found = redis.call('DEL', unpack(KEYS)) -- after which a server at maxmemory lets the script go on
if ARGV[1] == 'mark' then
  for _, key in ipairs(KEYS) do redis.call('SET', key, '1', 'PX', 30000) end
end
return found

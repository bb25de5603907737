-- survey.lua: writes keys of many slots on whichever server runs it, and on none of its replicas, or
-- removes those that are left.
-- KEYS  scratch keys
-- ARGV  1 mark or sweep
-- Reply to mark: 1, or 0 if the server cannot keep them from its replicas
--       to sweep: how many of the keys there were

local found = redis.call('DEL', unpack(KEYS)) -- after which a server at maxmemory lets the script go on
if ARGV[1] == 'sweep' then return found end
local unreplicated = pcall(function() redis.set_repl(redis.REPL_NONE) end)
for _, key in ipairs(KEYS) do redis.call('SET', key, '1', 'PX', 30000) end
return unreplicated and 1 or 0

-- topology.lua: writes or deletes the keys of a topology probe (topology.go), all on the one server
-- that runs the script.
-- KEYS   scratch keys of many slots
-- ARGV   1 the action: 'mark' writes the keys, and 'sweep' deletes them
-- Reply  to 'mark': 1, or 0 if the server cannot keep the keys from its replicas
--        to 'sweep': how many of the keys existed

local action = ARGV[1]
local KEY_TTL_MS = 30000

-- Both actions start with DEL, after which a server at maxmemory lets the script write.
local deleted = redis.call('DEL', unpack(KEYS))
if action == 'sweep' then
  return deleted
end

local keptFromReplicas = pcall(function() redis.set_repl(redis.REPL_NONE) end)
for _, key in ipairs(KEYS) do
  redis.call('SET', key, '1', 'PX', KEY_TTL_MS)
end
return keptFromReplicas and 1 or 0

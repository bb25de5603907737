-- primary.lua: a helper for scripts that could answer without writing. A deposed primary keeps its
-- connections, and would go on answering them. go-redis drops a connection that is refused a write.

-- Returns an error reply unless the server takes writes. key, of any type, does not change.
local function writeRefusal(key)
  local reply = redis.pcall('HDEL', key, '')
  if type(reply) == 'table' and reply.err and not string.find(reply.err, 'WRONGTYPE') then return reply end
end

-- primary.lua: a helper for scripts that may reply without writing. A deposed primary keeps its
-- connections, and would go on serving such a script. If the script returns a refused write
-- instead, go-redis drops the connection.

-- writeRefusal returns an error reply if the server refuses writes, and otherwise nothing. It tries
-- a write that leaves key unchanged, whatever its type.
local function writeRefusal(key)
  local reply = redis.pcall('HDEL', key, '')
  if type(reply) == 'table' and reply.err and not string.find(reply.err, 'WRONGTYPE') then
    return reply
  end
end

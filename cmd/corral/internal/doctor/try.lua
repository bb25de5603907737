-- try.lua: finds out whether a script may run a command, by running it on a scratch string. A
-- command for another type fails with WRONGTYPE, which shows that it is allowed, and creates
-- nothing.
-- KEYS  1 the scratch key
-- ARGV  the command and its arguments
-- Reply the text of the command's error, or ''

local scratch = KEYS[1]
local TTL_MS = 30000

redis.call('SET', scratch, 'x', 'PX', TTL_MS)
local ran, reply = pcall(redis.pcall, unpack(ARGV))
redis.call('SET', scratch, 'x', 'PX', TTL_MS) -- The command may have removed the key's TTL.

if type(reply) == 'table' then return reply.err or '' end
if not ran then return tostring(reply) end
return ''

-- try.lua: runs a command beside a scratch string. Commands for other types get as far as WRONGTYPE,
-- which shows that they are allowed, and create nothing.
-- KEYS  1 the scratch key
-- ARGV  the command and its arguments
-- Reply its error's text, or ''

redis.call('SET', KEYS[1], 'x', 'PX', 30000)
local ran, reply = pcall(redis.pcall, unpack(ARGV))
redis.call('SET', KEYS[1], 'x', 'PX', 30000) -- the command may have taken its TTL
if not ran and type(reply) ~= 'table' then return tostring(reply) end
return type(reply) == 'table' and reply.err or ''

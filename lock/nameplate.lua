-- nameplate.lua: says which process a Client is. It never shortens the key's life, so a late copy does no harm.
-- KEYS  1 the nameplate
-- ARGV  1 the Client's Instance, 2 the ms for which it is to last
-- Reply 1

if redis.call('PTTL', KEYS[1]) < tonumber(ARGV[2]) then redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2]) end
return 1

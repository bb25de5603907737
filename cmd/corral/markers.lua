-- markers.lua reads the leases of read holds, and writes nothing.
-- KEYS  1 the lock, which is only there for a proxy to route by; then the marker key of each hold
-- Reply the PTTL of each marker

local ttls = {}
for i = 2, #KEYS do ttls[i - 1] = redis.call('PTTL', KEYS[i]) end
return ttls

-- markers.lua: reads the leases of read holds, and writes nothing.
-- KEYS  1 the lock, by which a proxy routes; then the holds' markers
-- Reply for each marker: its PTTL

local left = {}
for i = 2, #KEYS do left[i - 1] = redis.call('PTTL', KEYS[i]) end
return left

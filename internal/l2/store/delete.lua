-- delete.lua: removes entries and revokes their load locks. The log record that follows wakes the
-- waiters.
-- KEYS  for each key: its entry, its lock
-- Reply 1 for each key

redis.call('DEL', unpack(KEYS))
local replies = {}
for i = 1, #KEYS / 2 do replies[i] = 1 end
return replies

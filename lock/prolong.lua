-- prolong.lua: renews locks of any kind. It never recreates one, and never shortens a lease.
-- KEYS  for each lock: its key, its latch, its read marker (for other kinds, its key again)
-- ARGV  1 the lease in ms, then each lock's owner
-- Reply for each lock: 1, or 0 if the owner no longer holds it

local lease, replies = tonumber(ARGV[1]), {}

local function prolong(key)
  if redis.call('PTTL', key) < lease then redis.call('PEXPIRE', key, ARGV[1]) end
end

for i = 1, #ARGV - 1 do
  local lock, latch, marker, owner = KEYS[3 * i - 2], KEYS[3 * i - 1], KEYS[3 * i], ARGV[i + 1]
  local held = (redis.pcall('HEXISTS', lock, owner) == 1 or redis.pcall('GET', lock) == owner) and
    redis.call('EXISTS', latch) == 0 and redis.call('EXISTS', marker) == 1
  if held then
    prolong(lock)
    if marker ~= lock then prolong(marker) end
  end
  replies[i] = held and 1 or 0
end
return replies

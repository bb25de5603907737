-- get.lua: the smallest script that reads.
-- KEYS  1 a string
-- Reply its value

return redis.call('GET', KEYS[1])

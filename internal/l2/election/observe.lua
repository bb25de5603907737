-- observe.lua: reads a board, and writes nothing. It is a script so that the time comes from the
-- server that has the board.
-- KEYS  1 the board, as post.lua describes it
-- Reply {now in microseconds, holder, standbys, report, at}, or {} if the key is not a board

local f = redis.pcall('HMGET', KEYS[1], 'holder', 'standbys', 'report', 'at')
if f.err then
  if string.find(f.err, 'WRONGTYPE') then return {} end
  return f
end
if not f[1] then return {} end

local time = redis.call('TIME')
return {time[1] * 1000000 + time[2], f[1], f[2] or '', f[3] or '', tonumber(f[4] or 0) or 0}

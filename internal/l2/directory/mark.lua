-- mark.lua: records finished work, unless the directory that it was done for has been lost.
-- KEYS  1 the directory
-- ARGV  1 to 4 as in directory.lua, 5 the id of that directory, then the fields to set to 'ok'
-- Reply 1, or 0 if it has been lost

if ARGV[5] ~= directory.id then return 0 end
for i = 6, #ARGV do
  -- A rollback may have taken a cache out again. Only add.lua can put it back, with its number.
  if ARGV[i] == ':scanned' or redis.call('HGET', DIRECTORY, ARGV[i]) then
    redis.call('HSET', DIRECTORY, ARGV[i], 'ok')
  end
end
return 1

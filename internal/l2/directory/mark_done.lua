-- mark_done.lua: records a finished Clear or SCAN, unless the directory has been lost since.
-- KEYS  1 the directory
-- ARGV  1 to 4 as in directory.lua, 5 the ID of the directory that the work was done for, then the
--       fields to set to 'ok'
-- Reply 1, or 0 if that directory has been lost

local EXPECTED_ID = ARGV[5]
local FIRST_FIELD = 6 -- index in ARGV

--include directory.lua for directory, DIRECTORY

if directory.id ~= EXPECTED_ID then return 0 end
for i = FIRST_FIELD, #ARGV do
  -- A rollback may have removed a cache's field. Only add.lua may put it back, with its number.
  local field = ARGV[i]
  if field == ':scanned' or redis.call('HGET', DIRECTORY, field) then
    redis.call('HSET', DIRECTORY, field, 'ok')
  end
end
return 1

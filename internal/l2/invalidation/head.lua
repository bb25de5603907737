-- head.lua: reads the log's position at the start of a Set.
-- KEYS  1 the log
-- ARGV  1 the caller's key format (key_formats.lua)
-- Reply {epoch, head's sequence number, 1 if another key format may have entries or else 0};
--       all are 0 if there is no log

local KEY_FORMAT = ARGV[1]

--include log.lua for openLog
--include key_formats.lua for renewKeyFormat

local log = openLog()
local hasOtherFormat = not log.isNew and renewKeyFormat(log, KEY_FORMAT)
return {log.epoch, log.head, hasOtherFormat and 1 or 0}

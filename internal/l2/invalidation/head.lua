-- head.lua: reads where the ledger stands, at the start of a Set.
-- KEYS  1 the ledger
-- ARGV  1 the caller's spelling of keys (spellings.lua)
-- Reply {epoch, head, 1 if another spelling may have entries or else 0}, all 0 if there is no ledger

local log = open()
local anyOther = not log.fresh and not isSoleSpelling(log, ARGV[1]) and noteSpelling(log, ARGV[1])
return {log.epoch, log.head, anyOther and 1 or 0}

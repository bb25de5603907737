-- head.lua: reads where the ledger stands.
-- KEYS  1 the ledger
-- Reply {epoch, head}, both 0 if there is no ledger

local log = open()
return {log.epoch, log.head}

-- witness.lua: helpers for the scripts that prove something to their caller.

-- A record that the caller saw is missing or different: Redis has been rolled back.
local function lost(log, seq, stamp)
  if seq >= log.head then return seq > log.head or stamp ~= log.stamp end
  if seq + 1 < log.tail then return false end
  local following = redis.call('HGET', LEDGER, 'r' .. int(seq + 1)) or ''
  return string.match(following, '^%S+ %d+ %d+ (%S+)') ~= stamp
end

-- Returns the time of a rule's voucher, or 0. One from the future is by the clock of an earlier primary.
local function vouchedAt(rule, now)
  local at = tonumber(string.match(redis.call('HGET', LEDGER, 'v' .. rule) or '', '^%d+') or 0)
  return at <= now and at or 0
end

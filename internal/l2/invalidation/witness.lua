-- witness.lua: helpers for the scripts that prove something to their caller.

-- A record that the caller saw is missing or different.
local function lost(log, seq, stamp)
  if seq >= log.head then return seq > log.head or stamp ~= log.stamp end
  if seq + 1 < log.tail then return false end
  local following = redis.call('HGET', LEDGER, 'r' .. int(seq + 1)) or ''
  return string.match(following, '^%S+ %d+ %d+ (%S+)') ~= stamp
end

-- Takes a witness: "<epoch> <seq> <stamp>" of each record that the caller must not lose.
-- Returns whether one is lost, and the highest epoch among them.
local function rolledBack(log, witness)
  local any, seen = log.fresh, 0
  for epoch, seq, stamp in string.gmatch(witness, '(%d+) (%d+) (%S+)') do
    seen = math.max(seen, epoch + 0)
    any = any or log.epoch < epoch + 0 or log.epoch == epoch + 0 and lost(log, seq + 0, stamp)
  end
  return any, seen
end

-- Returns the time of a rule's voucher, or 0. One from the future is by the clock of an earlier primary,
-- and must be gone before this clock reaches it.
local function vouchedAt(rule, now)
  local at = tonumber(string.match(redis.call('HGET', LEDGER, 'v' .. rule) or '', '^%d+') or 0)
  if at <= now then return at end
  redis.call('HDEL', LEDGER, 'v' .. rule)
  return 0
end

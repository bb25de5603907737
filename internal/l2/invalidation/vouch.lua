-- vouch.lua: reads the vouchers of some rules, after writing those that are given.
-- KEYS  1 the ledger
-- ARGV  1 the caller's epoch, 2 its witness (witness.lua), 3 the time of the new vouchers (0: there are none),
--       then for each rule: its id, its mark
-- Reply {now, voucher or '', ...}, or {} if the caller's records may be lost, or its time is another primary's

local FORGET_AFTER = 7 * 86400 * 1000000

local log, now, at = open(), micros(), tonumber(ARGV[3])
if at > 0 and (at > now or log.epoch ~= tonumber(ARGV[1]) or rolledBack(log, ARGV[2])) then
  return {}
end

local function enlist(rule)
  local kept = {rule}
  for other in string.gmatch(redis.call('HGET', LEDGER, 'rules') or '', '%S+') do
    if other ~= rule and vouchedAt(other, now) < now - FORGET_AFTER then
      redis.call('HDEL', LEDGER, 'v' .. other)
    elseif other ~= rule then
      kept[#kept + 1] = other
    end
  end
  redis.call('HSET', LEDGER, 'rules', table.concat(kept, ' '))
end

local reply = {now}
for i = 4, #ARGV, 2 do
  local last = vouchedAt(ARGV[i], now)
  if at > last then
    if last == 0 then enlist(ARGV[i]) end
    redis.call('HSET', LEDGER, 'v' .. ARGV[i], ARGV[3] .. ' ' .. ARGV[i + 1])
  end
  reply[#reply + 1] = math.max(at, last) > 0 and redis.call('HGET', LEDGER, 'v' .. ARGV[i]) or ''
end
return reply

-- vouch.lua: reads the vouchers of some rules, after writing those that are given.
-- KEYS  1 the ledger
-- ARGV  1 the caller's epoch, 2 and 3 number and stamp of the newest record that it has seen, 4 the time
--       of the new vouchers (0: there are none), then for each rule: its id, its mark
-- Reply {now, voucher or '', ...}, or {} if the caller's records may be lost, or its time is another primary's

local FORGET_AFTER = 7 * 86400 * 1000000

local log, now, at = open(), micros(), tonumber(ARGV[4])
if at > 0 and (at > now or log.fresh or log.epoch ~= tonumber(ARGV[1]) or lost(log, tonumber(ARGV[2]), ARGV[3])) then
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
for i = 5, #ARGV, 2 do
  local last = vouchedAt(ARGV[i], now)
  if at > last then
    if last == 0 then enlist(ARGV[i]) end
    redis.call('HSET', LEDGER, 'v' .. ARGV[i], ARGV[4] .. ' ' .. ARGV[i + 1])
  end
  reply[#reply + 1] = math.max(at, last) > 0 and redis.call('HGET', LEDGER, 'v' .. ARGV[i]) or ''
end
return reply

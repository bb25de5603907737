-- checkpoint.lua: saves the checkpoints of some rules, if it is given a time, and returns the
-- checkpoints that the log then has.
-- KEYS  1 the log
-- ARGV  as named below, then for each rule: its ID, its source position
-- Reply {Redis's time in microseconds, a checkpoint or '' for each rule};
--       or {} if nothing was saved, because the caller's records may have been lost or its time
--       came from another primary's clock

local EPOCH = tonumber(ARGV[1]) -- the caller's epoch
local SEEN_RECORDS = ARGV[2] -- the records for the rollback check (rollback.lua)
local SAVE_AT = tonumber(ARGV[3]) -- the time of the new checkpoints, or 0 to only read
local FIRST_RULE = 4 -- index in ARGV

local RULE_RETENTION_MICROS = 7 * 86400 * 1000000

--include log.lua for openLog, int, NOW_MICROS, LOG
--include rollback.lua for checkRollback, checkpointTime

-- listRule adds a rule to the log's list, and deletes the rules that have no recent checkpoint.
local function listRule(rule)
  local kept = {rule}
  for other in string.gmatch(redis.call('HGET', LOG, 'rules') or '', '%S+') do
    if other ~= rule then
      if checkpointTime(other) < NOW_MICROS - RULE_RETENTION_MICROS then
        redis.call('HDEL', LOG, 'v' .. other)
      else
        kept[#kept + 1] = other
      end
    end
  end
  redis.call('HSET', LOG, 'rules', table.concat(kept, ' '))
end

local log = openLog()
if SAVE_AT > 0 and (SAVE_AT > NOW_MICROS or log.epoch ~= EPOCH or checkRollback(log, SEEN_RECORDS)) then
  return {}
end

local reply = {NOW_MICROS}
for i = FIRST_RULE, #ARGV, 2 do
  local rule, sourcePosition = ARGV[i], ARGV[i + 1]
  local savedAt = checkpointTime(rule)
  if SAVE_AT > savedAt then
    if savedAt == 0 then listRule(rule) end
    redis.call('HSET', LOG, 'v' .. rule, int(SAVE_AT) .. ' ' .. sourcePosition)
  end
  local exists = SAVE_AT > 0 or savedAt > 0
  reply[#reply + 1] = exists and redis.call('HGET', LOG, 'v' .. rule) or ''
end
return reply

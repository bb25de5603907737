-- heartbeat.lua records one follower's heartbeat in an election, and returns the election's state.
-- It uses now, isFuture and owner from lease.lua, which describes the election's hash, and announce
-- from redisx/announce.lua, which publishes a notification.
--
-- Keys and arguments are named below. election.go describes the actions.
-- Reply {now, holder's ID, successor's ID, number of standbys, report, its time, queue names}

local ELECTION = KEYS[1]
local channel, topic = ARGV[1], ARGV[2]
local caller = ARGV[3]
local action = ARGV[4]
local leaseLength = tonumber(ARGV[5])
local newReport, newReportAge = ARGV[6], ARGV[7] -- The report is '' if the caller has none.
local urgent = ARGV[8] == '1' -- The caller is waiting for the leader's next report.
local holderToPreempt = ARGV[9]
local wantedQueue = ARGV[10] -- The name is '' if the caller wants no queue.

local WAIT, PREEMPT, LEAD, FAIL, RELEASE = 'wait', 'claim', 'lead', 'fail', 'leave'
local RECHECK, REPORT_NOW = ' f look', ' f report' -- These notifications follow the topic.
local MAX_STANDBYS, MAX_QUEUES = 8, 8
local PAUSES_PER_LEASE = 6
local ELECTION_TTL_MS = 3600 * 1000

local function int(n) return string.format('%.0f', n) end

local function newLease(id) return id .. ':' .. int(now + leaseLength) end

-- Open with a write, which a replica refuses, and after which a server at maxmemory lets the script
-- go on. The write also detects a key of another type.
if type(redis.pcall('HDEL', ELECTION, '')) ~= 'number' then redis.call('DEL', ELECTION) end
local fields = redis.call('HMGET', ELECTION,
  'holder', 'heir', 'standbys', 'queues', 'pause', 'report', 'at')
local holder, successor = fields[1] or '', fields[2] or ''
local oldStandbys, oldQueues = fields[3] or '', fields[4] or ''
local pausedUntil = tonumber(fields[5] or 0) or 0
local report, reportAt = fields[6] or '', tonumber(fields[7] or 0) or 0

if action == PREEMPT and owner(successor) == '' and owner(holder) == holderToPreempt then
  announce(channel, topic .. RECHECK)
  successor = newLease(caller)
end

-- Acquire or renew the leader's lease.
local leaving = action == FAIL or action == RELEASE
local reserved = owner(successor) ~= '' and owner(successor) ~= caller
local paused = isFuture(pausedUntil) and not urgent
local available = owner(holder) == '' and not reserved and not paused
local acquires = available and not leaving and action ~= WAIT
if acquires or action == LEAD or owner(holder) == caller then
  holder = newLease(caller)
  if newReport ~= '' then
    report = newReport
    reportAt = now - newReportAge
  end
end
if owner(successor) == caller and (leaving or owner(holder) == caller) then successor = '' end

-- Give up the leader's lease.
if leaving and owner(holder) == caller then
  holder = ''
  if action == FAIL then
    pausedUntil = now + leaseLength / PAUSES_PER_LEASE
  else
    announce(channel, topic .. RECHECK)
  end
end
if urgent and owner(holder) ~= caller then announce(channel, topic .. REPORT_NOW) end

-- renew returns up to limit leases: a new one for id if wanted, and the others' unexpired ones.
local function renew(oldLeases, id, wanted, limit)
  local leases = {}
  if wanted then leases[1] = newLease(id) end
  for lease in string.gmatch(oldLeases, '%S+') do
    local other = owner(lease)
    if #leases < limit and other ~= '' and other ~= id then leases[#leases + 1] = lease end
  end
  return leases
end

local isStandby = action ~= RELEASE and owner(holder) ~= caller
local standbys = renew(oldStandbys, caller, isStandby, MAX_STANDBYS)
local queues = renew(oldQueues, wantedQueue, wantedQueue ~= '', MAX_QUEUES)
local queueNames = {}
for i, lease in ipairs(queues) do queueNames[i] = owner(lease) end

redis.call('HSET', ELECTION, 'holder', holder, 'heir', successor,
  'standbys', table.concat(standbys, ' '), 'pause', int(pausedUntil),
  'report', report, 'at', int(reportAt), 'queues', table.concat(queues, ' '))
redis.call('PEXPIRE', ELECTION, ELECTION_TTL_MS)
return {now, owner(holder), owner(successor), #standbys, report, reportAt,
  table.concat(queueNames, ' ')}

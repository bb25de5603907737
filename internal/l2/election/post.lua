-- post.lua: one visit of a follower to its board, the hash at KEYS[1], whose times are in microseconds:
--   holder, heir   "<id>:<until>": who may lead, and who has asked to be next
--   standbys       a few of the others, in the same form
--   queues         "<name>:<until>" for each queue (queue.lua) that followers want the holder to fill
--   pause          until then nobody tries to lead, as somebody has just failed to
--   report, at     the holder's last report, and the time that it speaks of
-- KEYS  1 the board
-- ARGV  1 channel, 2 topic, 3 the caller's id, 4 its wish (stand, wait, claim, lead, fail or leave), 5 its lease,
--       6 a report ('': none), 7 the age of that, 8 '1' if it waits for the leader's next report,
--       9 the holder that a claim is against, 10 the queue that it wants filled ('': none)
-- Reply {now, holder, heir, how many standbys are known, report, at, the names of the queues}

local MAX_STANDBYS, MAX_QUEUES, KEEP_MS = 8, 8, 3600000
local me, wish, lease, urgent = ARGV[3], ARGV[4], tonumber(ARGV[5]), ARGV[8] == '1'
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]

local function int(n) return string.format('%.0f', n) end

-- A lease that is too far ahead is by the clock of an earlier primary.
local function ahead(time) return time > now and time < now + 10000000 end

local function live(seat)
  local id, ends = string.match(seat or '', '^(%w+):(%d+)$')
  return id and ahead(tonumber(ends)) and id or ''
end

if type(redis.pcall('HDEL', KEYS[1], '')) ~= 'number' then redis.call('DEL', KEYS[1]) end -- as in ledger.lua
local f = redis.call('HMGET', KEYS[1], 'holder', 'heir', 'standbys', 'pause', 'report', 'at', 'queues')
local holder, heir, pause, report, at = f[1] or '', f[2] or '', tonumber(f[4] or 0) or 0, f[5] or '', tonumber(f[6] or 0) or 0
local mine, leaving = me .. ':' .. int(now + lease), wish == 'fail' or wish == 'leave'

if wish == 'claim' and live(heir) == '' and live(holder) == ARGV[9] then
  announce(ARGV[1], ARGV[2] .. ' f look')
  heir = mine
end
local vacant = live(holder) == '' and (live(heir) == '' or live(heir) == me) and (urgent or not ahead(pause))
if wish == 'lead' or live(holder) == me or vacant and not leaving and wish ~= 'wait' then
  holder = mine
  if ARGV[6] ~= '' then report, at = ARGV[6], now - ARGV[7] end
end
if live(heir) == me and (leaving or live(holder) == me) then heir = '' end
if leaving and live(holder) == me then
  holder = ''
  if wish == 'fail' then pause = now + lease / 6 else announce(ARGV[1], ARGV[2] .. ' f look') end
end
if urgent and live(holder) ~= me then announce(ARGV[1], ARGV[2] .. ' f report') end

local standbys = {}
if wish ~= 'leave' and live(holder) ~= me then standbys[1] = mine end
for seat in string.gmatch(f[3] or '', '%S+') do
  if #standbys < MAX_STANDBYS and live(seat) ~= '' and live(seat) ~= me then standbys[#standbys + 1] = seat end
end

local queues, names = {}, {}
local function list(queue)
  if #queues < MAX_QUEUES then queues[#queues + 1], names[#names + 1] = queue, live(queue) end
end
if ARGV[10] ~= '' then list(ARGV[10] .. ':' .. int(now + lease)) end
for queue in string.gmatch(f[7] or '', '%S+') do
  if live(queue) ~= '' and live(queue) ~= ARGV[10] then list(queue) end
end

redis.call('HSET', KEYS[1], 'holder', holder, 'heir', heir, 'standbys', table.concat(standbys, ' '),
  'pause', int(pause), 'report', report, 'at', int(at), 'queues', table.concat(queues, ' '))
redis.call('PEXPIRE', KEYS[1], KEEP_MS)
return {now, live(holder), live(heir), #standbys, report, at, table.concat(names, ' ')}

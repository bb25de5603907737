-- pace.lua: helpers that publish records. Redis writes a hint to every subscriber in turn, so in a large
-- fleet hints are spaced, and each carries the records that were held since the one before.
-- The ledger's field pace, which a small fleet's lacks, is "<told> <last> <held> <due> <gap> <eager>":
--   told, last   the records past told, up to last, are held
--   held         their weight
--   due, gap     when the next hint may go, and the time between two, in microseconds
--   eager        until then nothing is held: an older release is writing, whose hints would overtake
-- ARGV  1 channel, 2 cache name

local SMALL_FLEET = 32 -- subscribers of this node
local FEW, MAX_HELD = 8, 4096 -- as separate hints, which older releases read too; by weight, well within a page

local function readPace(log)
  local told, last, held, due, gap, eager = string.match(log.pace, '^(%d+) (%d+) (%d+) (%d+) (%d+) (%d+)$')
  return told and {told = told + 0, last = last + 0, held = held + 0, due = due + 0, gap = gap + 0, eager = eager + 0}
end

local function writePace(log, p)
  log.pace = string.format('%.0f %.0f %.0f %.0f %.0f %.0f', p.told, p.last, p.held, p.due, p.gap, p.eager)
  redis.call('HSET', LEDGER, 'pace', log.pace)
end

-- A time more than a gap ahead is by the clock of an earlier primary.
local function isDue(p, now) return now >= p.due or p.due > now + p.gap end

-- Notes a hint that has told of all up to p.last. A subscriber costs about 7 microseconds. Hints get a
-- thirtieth of Redis's time, or up to an eighth where that keeps them 60 ms apart. After a lull, four may go at once.
local function noteHint(log, p, subscribers, now)
  if subscribers <= SMALL_FLEET then
    log.pace = ''
    redis.call('HDEL', LEDGER, 'pace')
    return
  end
  local cost = 7 * subscribers
  p.told, p.held, p.gap = p.last, 0, math.min(30 * cost, math.max(8 * cost, 60000))
  p.due = math.min(math.max(p.due, now - 3 * p.gap), now) + p.gap
  writePace(log, p)
end

local function publishHeld(log, p, now)
  local records, subscribers = page('r', p.told + 1, p.last), 0
  if #records > FEW then -- after the first, each leaves out what follows from the one before
    subscribers = announce(ARGV[1], ARGV[2] .. ' m ' .. string.gsub(table.concat(records, ','), ',(%a) %d+ %d+ %x+', ',%1'))
  else
    for _, record in ipairs(records) do subscribers = announce(ARGV[1], ARGV[2] .. ' r ' .. record) end
  end
  noteHint(log, p, subscribers, now)
end

-- Publishes what is held if that is due, or includes the record numbered owed. Returns the number
-- up to which all have been published.
local function flush(log, owed)
  local p = readPace(log)
  if not p or p.told >= p.last then return log.head end
  local now = micros()
  if owed <= p.told and not isDue(p, now) then return p.told end
  publishHeld(log, p, now)
  return log.head
end

-- Publishes the newest record, or holds it and returns in how many microseconds its writer is to flush.
-- That falls to the first writer since a hint. The others stand in later, in case it has died.
local function publish(log, record, beginsEpoch)
  local p = readPace(log)
  local now = p and micros()
  if p and p.last == log.head - 1 and not beginsEpoch then
    p.last, p.held = log.head, p.held + weight(record)
    if isDue(p, now) or now < p.eager or p.held > MAX_HELD or log.readers ~= '' then -- a write waits for Strict readers
      publishHeld(log, p, now)
      return 0
    end
    writePace(log, p)
    return p.due - now + (p.last == p.told + 1 and 0 or 2 * p.gap)
  end

  if p and p.last ~= log.head - 1 then p.eager = now + 60000000 end
  if p and p.told < p.last then publishHeld(log, p, now) end
  local subscribers = announce(ARGV[1], ARGV[2] .. ' r ' .. record)
  if p or subscribers > SMALL_FLEET then
    p = p or {due = 0, eager = 0}
    p.last = log.head
    noteHint(log, p, subscribers, now or micros())
  end
  return 0
end

-- pace.lua: helpers that publish the notifications of records.
-- Uses log.lua (readPage, weight), announce (redisx.NewPublishingScript), and the script's CHANNEL
-- and CACHE. A notification's kind is r for one record, and m for several (package notification).
--
-- Redis writes a message to each subscriber in turn. So in a large fleet, notifications are spaced
-- out: records are held back, and each notification carries all those held since the previous one.
--
-- Only a large fleet's log has the field pace, "<published> <last> <held> <due> <gap> 0":
--   published, last   the records after published, up to last, are held
--   held              the weight of the held records
--   due, gap          when the next notification may go, and the time between two, in microseconds
-- The sixth number is unused, but the previous release cannot parse the field without it.

local SMALL_FLEET = 32 -- With up to this many subscribers on the node, nothing is held.
local MAX_HELD_WEIGHT = 4096 -- The held records stay well within one page.

-- readPace returns the parts of the field pace, or nil in a small fleet.
local function readPace(log)
  local published, last, held, due, gap = string.match(log.pace, '^(%d+) (%d+) (%d+) (%d+) (%d+) %d+$')
  if not published then return nil end
  return {published = published + 0, last = last + 0, held = held + 0, due = due + 0, gap = gap + 0}
end

local function writePace(log, pace)
  log.pace = string.format('%.0f %.0f %.0f %.0f %.0f 0', pace.published, pace.last, pace.held, pace.due, pace.gap)
  redis.call('HSET', LOG, 'pace', log.pace)
end

-- isDue reports whether the next notification may go. A due time that is more than one gap ahead
-- was set by the clock of an earlier primary, and is ignored.
local function isDue(pace) return NOW_MICROS >= pace.due or pace.due > NOW_MICROS + pace.gap end

-- scheduleNext records that everything up to pace.last is published, and sets the next due time.
-- Notifications get a thirtieth of Redis's time, or up to an eighth if that keeps them 60 ms apart.
local function scheduleNext(log, pace, subscribers)
  if subscribers <= SMALL_FLEET then
    log.pace = ''
    redis.call('HDEL', LOG, 'pace')
    return
  end

  local MICROS_PER_SUBSCRIBER, TARGET_GAP = 7, 60000
  local BURST = 4 -- After a quiet spell, this many notifications may go without a gap.
  local cost = MICROS_PER_SUBSCRIBER * subscribers
  pace.published = pace.last
  pace.held = 0
  pace.gap = math.min(30 * cost, math.max(8 * cost, TARGET_GAP))
  pace.due = math.min(math.max(pace.due, NOW_MICROS - (BURST - 1) * pace.gap), NOW_MICROS) + pace.gap
  writePace(log, pace)
end

-- publishHeld publishes the held records in one notification. Each record after the first leaves
-- out its epoch, its sequence number and the previous ID, which follow from the record before it.
local function publishHeld(log, pace)
  local records = readPage(RECORDS, pace.published + 1, pace.last)
  local kind = #records == 1 and ' r ' or ' m '
  local body = string.gsub(table.concat(records, ','), ',(%a) %d+ %d+ %x+', ',%1')
  scheduleNext(log, pace, announce(CHANNEL, CACHE .. kind .. body))
end

-- flushHeld publishes the held records if they are due, or if they include the record flushSeq.
-- It returns the sequence number up to which all records are published.
local function flushHeld(log, flushSeq)
  local pace = readPace(log)
  if not pace or pace.published >= pace.last then return log.head end
  if flushSeq <= pace.published and not isDue(pace) then return pace.published end
  publishHeld(log, pace)
  return log.head
end

-- publishOrHold publishes the newest record and returns 0, or holds the record and returns how many
-- microseconds its writer is to wait before it flushes. The writer of the first held record flushes
-- when the notification is due. Later writers wait two gaps more, in case the first has died.
local function publishOrHold(log, record, startsEpoch)
  local pace = readPace(log)
  if pace and not startsEpoch then
    pace.last = log.head
    pace.held = pace.held + weight(record)
    local writerWaits = log.readers ~= '' -- The write waits until Strict readers have the record.
    if isDue(pace) or pace.held > MAX_HELD_WEIGHT or writerWaits then
      publishHeld(log, pace)
      return 0
    end
    writePace(log, pace)
    local isFirstHeld = pace.last == pace.published + 1
    return pace.due - NOW_MICROS + (isFirstHeld and 0 or 2 * pace.gap)
  end

  -- The fleet was small at the last notification, or the record is a Clear, which is never held.
  if pace and pace.published < pace.last then publishHeld(log, pace) end
  local subscribers = announce(CHANNEL, CACHE .. ' r ' .. record)
  if pace or subscribers > SMALL_FLEET then
    pace = pace or {due = 0}
    pace.last = log.head
    scheduleNext(log, pace, subscribers)
  end
  return 0
end

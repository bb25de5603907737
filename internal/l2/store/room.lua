-- room.lua: reads values within a limit, so that large ones hold up neither Redis nor the rest of a
-- pipeline. It takes the script's last argument, the room in bytes, off ARGV. If that is negative, large
-- values are unlikely, and are read before they are left out.

-- Returns for each key its value, false (missing, or of another type), or minus the size of a value
-- that does not fit; and true if all are values.
local function readWithinRoom(keys)
  local room, count, try = ARGV[#ARGV] + 0, #keys, redis.pcall
  ARGV[#ARGV] = nil
  -- Measuring a key costs more than reading a small one, so a sample stands for the rest.
  local sampled, samples, values = 0, 0, nil
  if room < 0 then
    room = -room
  else
    for i = 1, count, 16 do sampled, samples = sampled + (tonumber(try('STRLEN', keys[i])) or 0), samples + 1 end
  end
  if sampled * count <= room * samples then
    values = redis.call('MGET', unpack(keys))
    local bytes, complete = 0, true
    for i = 1, count do
      local value = values[i]
      if value then bytes = bytes + #value else complete = false end
    end
    if bytes <= room then return values, complete end
  end

  local replies = {}
  for i, key in ipairs(keys) do
    local size = values and #(values[i] or '') or tonumber(try('STRLEN', key)) or 0
    if size > room then
      replies[i] = -size
    elseif values then
      replies[i], room = values[i], room - size
    else
      replies[i], room = redis.call('MGET', key)[1], room - size
    end
  end
  return replies, false
end

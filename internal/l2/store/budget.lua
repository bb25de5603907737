-- budget.lua: a helper that reads values within a reply budget, so that large values hold up
-- neither Redis nor the rest of a pipeline. The client fetches the values that are left out later.

-- readWithinBudget returns, for each key, its value, false if it has no string, or minus the size
-- of a value that does not fit. Its second result is true if every key gave a value.
--
-- budget is in bytes. A negative budget has the same size, but says that large values are unlikely,
-- so the values are read without being measured first.
local function readWithinBudget(keys, budget)
  local count, try = #keys, redis.pcall

  -- Measuring a value costs more than reading a small one, so a sample stands for the rest.
  local sampledBytes, samples = 0, 0
  if budget < 0 then
    budget = -budget
  else
    local SAMPLE_EVERY = 16
    for i = 1, count, SAMPLE_EVERY do
      sampledBytes = sampledBytes + (tonumber(try('STRLEN', keys[i])) or 0)
      samples = samples + 1
    end
  end

  local values
  if sampledBytes * count <= budget * samples then
    values = redis.call('MGET', unpack(keys))
    local bytes, allFound = 0, true
    for i = 1, count do
      local value = values[i]
      if value then bytes = bytes + #value else allFound = false end
    end
    if bytes <= budget then return values, allFound end
  end

  -- The values may not all fit, so take them one at a time.
  local replies = {}
  for i, key in ipairs(keys) do
    local size = values and #(values[i] or '') or tonumber(try('STRLEN', key)) or 0
    if size > budget then
      replies[i] = -size
    else
      if values then replies[i] = values[i] else replies[i] = redis.call('MGET', key)[1] end
      budget = budget - size
    end
  end
  return replies, false
end

-- wait.lua: notes that a loader waits for some keys, unless that would close a cycle; or ends such a wait.
-- The roster's members are waits, and its data is a hash:
--   h<wait>, w<wait>   the keys that its loader has, and those that it wants, a line each
--   k<key>             the waits of that key's loaders, each as "<wait>;"
-- KEYS  as in roster.lua
-- ARGV  1 the lease in ms, 2 the wait; then, unless it ends, 3 the keys that its loader has, 4 those that it wants
-- Reply {}, or a cycle: {1 if a loader on it has several keys else 0, the key that this one has, the next key, ...}

local MAX_VISITS = 10000
local wait, has, wants = ARGV[2], ARGV[3], ARGV[4]

local function field(name) return redis.call('HGET', DATA, name) or '' end
local function lines(text) return string.gmatch(text, '[^\n]+') end

dismiss({wait}, function(ended)
  for key in lines(field('h' .. ended)) do
    local rest = string.gsub(field('k' .. key), ended .. ';', '')
    if rest == '' then redis.call('HDEL', DATA, 'k' .. key) else redis.call('HSET', DATA, 'k' .. key, rest) end
  end
  redis.call('HDEL', DATA, 'h' .. ended, 'w' .. ended)
end)
if not has then return {} end

local own, reached, seen = {}, {}, {}
for key in lines(has) do own[key] = true end

local function follow(held, wanted, from)
  local batched = from and from.batched or string.find(held, '\n') ~= nil
  for key in lines(wanted) do
    if not seen[key] then seen[key], reached[#reached + 1] = true, {key = key, from = from, batched = batched} end
  end
end

follow(has, wants)
for i = 1, MAX_VISITS do
  local step = reached[i]
  if not step then break end
  if own[step.key] then
    local cycle = {step.batched and 1 or 0, step.key}
    while step do
      table.insert(cycle, 3, step.key)
      step = step.from
    end
    return cycle
  end
  for other in string.gmatch(field('k' .. step.key), '%w+') do
    if not seen[other] then
      seen[other] = true
      follow(field('h' .. other), field('w' .. other), step)
    end
  end
end

redis.call('HSET', DATA, 'h' .. wait, has, 'w' .. wait, wants)
for key in lines(has) do redis.call('HSET', DATA, 'k' .. key, field('k' .. key) .. wait .. ';') end
keep(wait)
return {}

-- wait.lua: records that a loader waits for some keys, unless that would close a cycle. With only
-- two arguments, it ends a wait. Each wait is a member of a lease set.
-- Uses  DATA, removeMembers and extendLease from leaseset.lua
-- KEYS  1 a hash with the fields below, 2 a sorted set of the waits by expiry
-- ARGV  1 the lease in ms, 2 the wait's ID, 3 the keys that its loader is loading, 4 the keys that
--       it wants. Keys are quoted, one to a line.
-- Reply {}, or a cycle: {1 if a loader on it loads several keys and else 0, one of this loader's
--       keys, the key that it waits for, ..., the first key again}

local waitID, loading, wants = ARGV[2], ARGV[3], ARGV[4]
local LOADING = 'h' -- The field h<wait ID> holds the keys that the wait's loader is loading.
local WANTS = 'w' -- The field w<wait ID> holds the keys that the wait is for.
local WAITS = 'k' -- The field k<key> holds the waits of the key's loaders, each as "<wait ID>;".
local MAX_VISITS = 10000

local function field(name) return redis.call('HGET', DATA, name) or '' end
local function lines(text) return string.gmatch(text, '[^\n]+') end

removeMembers({waitID}, function(ended)
  for key in lines(field(LOADING .. ended)) do
    local others = string.gsub(field(WAITS .. key), ended .. ';', '')
    if others == '' then
      redis.call('HDEL', DATA, WAITS .. key)
    else
      redis.call('HSET', DATA, WAITS .. key, others)
    end
  end
  redis.call('HDEL', DATA, LOADING .. ended, WANTS .. ended)
end)
if not loading then return {} end

-- Search breadth first from the wanted keys for a key that this loader is loading. visited holds
-- both keys and wait IDs, which cannot collide, because keys are quoted.
local ownKeys, queue, visited = {}, {}, {}
for key in lines(loading) do ownKeys[key] = true end

local function enqueueWants(loadingKeys, wantedKeys, previous)
  local batched = previous and previous.batched or string.find(loadingKeys, '\n') ~= nil
  for key in lines(wantedKeys) do
    if not visited[key] then
      visited[key] = true
      queue[#queue + 1] = {key = key, previous = previous, batched = batched}
    end
  end
end

enqueueWants(loading, wants)
for i = 1, MAX_VISITS do
  local step = queue[i]
  if not step then break end
  if ownKeys[step.key] then
    local cycle = {step.batched and 1 or 0, step.key}
    while step do
      table.insert(cycle, 3, step.key) -- The steps link backwards, so each goes before the last.
      step = step.previous
    end
    return cycle
  end
  for other in string.gmatch(field(WAITS .. step.key), '%w+') do
    if not visited[other] then
      visited[other] = true
      enqueueWants(field(LOADING .. other), field(WANTS .. other), step)
    end
  end
end

redis.call('HSET', DATA, LOADING .. waitID, loading, WANTS .. waitID, wants)
for key in lines(loading) do
  redis.call('HSET', DATA, WAITS .. key, field(WAITS .. key) .. waitID .. ';')
end
extendLease(waitID)
return {}

-- look.lua: the middle of fetch.lua, which has its keys, arguments and replies. It reads the entries,
-- unless they are in replies already.

-- Last, because after a write a server at maxmemory would grant locks that it then evicts.
local function answer() return writeRefusal(KEYS[2 - first]) or replies end

if not replies then
  local names, complete = {}, nil
  for i = 1, count do names[i] = KEYS[first + 2 * i - 1] end
  replies, complete = readWithinRoom(names)
  replies[count + 1] = shared
  if complete and #ARGV == 4 then return answer() end
end

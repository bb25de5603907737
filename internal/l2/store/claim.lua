-- claim.lua: the end of fetch.lua, which has its keys, arguments and replies. It deals with the
-- entries that are missing or unwanted, and uses its call, try, time, first, count, replies and answer.

local wrote -- which has shown that this is a primary

local function claim(key, owner, limit, defers)
  local flag, failures, notBefore, token = readLock(key)
  if not owns(owner, token) then -- else this command is running again
    if limit > 0 and failures >= limit then return {3} end
    local left = token ~= '' and call('PTTL', key) or -1
    if left >= 0 then
      if flag ~= 'w' then try('SETRANGE', key, 0, 'w') end
      return {2, token, left, failures}
    end
    local pause = math.ceil(notBefore - time[1] * 1000 - time[2] / 1000)
    if defers and pause > 0 then return {4, '', pause} end
    if ARGV[1] == 'watch' then return 0 end
    token = newToken(owner, time)
  end
  local refusal = writeLock(key, flag, failures, 0, token, ARGV[3])
  wrote = wrote or not refusal
  return refusal or {1, token, 0, failures}
end

for i = 1, count do
  local entry, limit, defers, unwanted = replies[i], 0, '0', nil
  if ARGV[4 + i] then limit, defers, unwanted = string.match(ARGV[4 + i], '^(%d+) (%d) (.*)$') end
  if ARGV[1] == 'peek' then
    replies[i] = entry or 0
  elseif not entry or unwanted and unwanted == '=' .. string.sub(entry, 1, 7) then
    replies[i] = claim(KEYS[first + 2 * i], ownerOf(ARGV[4], i, string.sub(ARGV[1], #'load ' + 1)), tonumber(limit), defers == '1')
  end
end
return wrote and replies or answer()

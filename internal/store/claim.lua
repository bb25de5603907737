-- claim.lua: the end of fetch.lua, which has its keys, arguments and replies. It deals with the
-- entries that are missing or unwanted, and uses its call, try, time, first, count and replies.

local function claim(key, owner, limit)
  local flag, failures, notBefore, token = readLock(key)
  if not owns(owner, token) then -- else this command is running again
    if limit > 0 and failures >= limit then return {3} end
    local left = token ~= '' and call('PTTL', key) or -1
    if left >= 0 then
      if flag ~= 'w' then try('SETRANGE', key, 0, 'w') end
      return {2, token, left, failures}
    end
    if ARGV[1] == 'refresh' and time[1] * 1000 + time[2] / 1000 < notBefore then return {4} end
    token = newToken(owner, time)
  end
  return writeLock(key, flag, failures, 0, token, ARGV[3]) or {1, token}
end

for i = 1, count do
  local entry, limit, unwanted = replies[i], 0, nil
  if ARGV[4 + i] then limit, unwanted = string.match(ARGV[4 + i], '^(%d+) (.*)$') end
  if ARGV[1] == 'peek' then
    replies[i] = entry or 0
  elseif not entry or unwanted and unwanted == '=' .. string.sub(entry, 1, 7) then
    replies[i] = claim(KEYS[first + 2 * i], ownerOf(ARGV[4], i), tonumber(limit))
  end
end
return replies

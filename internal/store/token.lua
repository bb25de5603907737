-- token.lua: helpers that name the grants of a load lock (lock.lua).

-- A run can hold one key twice, for two flights that must not both be granted its lock.
local function ownerOf(nonce, index) return index == 1 and 'h' .. nonce or string.format('h%s_%d', nonce, index) end

local function owns(owner, token) return string.sub(token, 1, #owner + 1) == owner .. '.' end

local function newToken(owner, time, instance) return owner .. '.' .. time[1] .. '.' .. time[2] .. '@' .. instance end

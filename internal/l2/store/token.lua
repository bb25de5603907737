-- token.lua: helpers that name the grants of a load lock (lock.lua).

-- A run can hold one key twice, for two flights that must not both be granted its lock.
local function ownerOf(nonce, index, instance) return string.format('h%s_%d_%s', nonce, index, instance) end

local function owns(owner, token) return string.sub(token, 1, #owner + 1) == owner .. '.' end

local function newToken(owner, time) return owner .. '.' .. time[1] .. '.' .. time[2] end

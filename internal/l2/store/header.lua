-- header.lua: helpers that read an entry's header, whose layout is in entry.go.

local HEADER = 57

local function integer(text, from, to)
  local n = 0
  for at = from, to do n = n * 256 + string.byte(text, at) end
  return n
end

-- Returns the length of the entry of format 2 that follows the first at bytes of a string.
local function lengthAt(stored, at) return integer(stored, at + 53, at + 56) end

-- entry.lua: helpers that read an entry's header. entry.go has the whole layout.

-- These offsets count from 0, as in entry.go. The header of format 2 is at least HEADER_SIZE long.
local AT_FORMAT, AT_FINGERPRINT, AT_LOADED, AT_EXPIRES, AT_LENGTH = 0, 6, 30, 38, 52
local HEADER_SIZE = 57

-- readUint returns the big-endian integer of size bytes at an offset in stored.
local function readUint(stored, offset, size)
  local n = 0
  for i = offset + 1, offset + size do n = n * 256 + string.byte(stored, i) end
  return n
end

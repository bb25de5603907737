-- marker.lua: a helper that writes a key's write marker. The marker is Redis's time, in
-- microseconds, at the key's last write. It lasts for ReplicaLag, and fetch.lua returns it to
-- whoever loads the key meanwhile.
-- Uses lua/clock.lua.

-- markWritten does nothing if lifeMillis is '0'. A refusal is ignored, since it must not fail the
-- write, which has already removed the old value.
local function markWritten(markerKey, lifeMillis)
  if lifeMillis ~= '0' then redis.pcall('SET', markerKey, int(NOW_MICROS), 'PX', lifeMillis) end
end

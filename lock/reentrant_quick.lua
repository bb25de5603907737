-- reentrant_quick.lua: as simple_quick.lua, for reentrant.lua. Keys, arguments and replies: common.lua.

if ARGV[1] == 'acquire' then
  if not KEYS[3] and redis.call('EXISTS', KEYS[1], KEYS[2]) == 0 then
    redis.call('HSET', KEYS[1], ARGV[2], '1')
    redis.call('PEXPIRE', KEYS[1], ARGV[3])
    return '0'
  end
elseif ARGV[1] == 'release' and ARGV[3] == '0' and ARGV[6] == '0' and not ARGV[8] and redis.pcall('HDEL', KEYS[1], ARGV[2]) == 1 then
  redis.pcall('SET', KEYS[2], '1', 'PX', ARGV[4])
  if ARGV[7] == '1' then announce(ARGV[5] .. ':corral', '') end
  return announce(ARGV[5], '0')
end

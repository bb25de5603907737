-- simple_quick.lua: the start of simple.lua, for a free lock and a plain release. Defining the
-- helpers would take a quarter of their time. Keys, arguments and replies: common.lua.

if ARGV[1] == 'acquire' then
  if not redis.call('GET', KEYS[2]) and redis.call('SET', KEYS[1], ARGV[2], 'NX', 'PX', ARGV[3]) then return '0' end
elseif ARGV[1] == 'release' and ARGV[3] == '0' and ARGV[6] == '0' and not ARGV[8] and redis.pcall('GET', KEYS[1]) == ARGV[2] then
  redis.call('DEL', KEYS[1])
  redis.pcall('SET', KEYS[2], '1', 'PX', ARGV[4])
  return announce(ARGV[5], '0')
end

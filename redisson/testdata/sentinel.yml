# Redisson 4: credentials at the top level, and delay strategies.
username: orders
password: 007123
protocol: RESP3
lockWatchdogTimeout: 12000
slavesSyncTimeout: 400
tcpKeepAliveIdle: 20
sentinelServersConfig:
  masterName: orders-primary
  sentinelAddresses:
    - valkey://watch-a.invalid:26401
    - valkey://watch-b.invalid:26402
  sentinelPassword: "look out"
  database: 3
  readMode: MASTER
  retryDelay: !<org.redisson.config.EqualJitterDelay> {baseDelay: PT0.25S, maxDelay: PT1M}
  reconnectionDelay: !<org.redisson.config.ConstantDelay> {delay: PT0.3S}
codec: !<org.redisson.codec.MsgPackJacksonCodec> {}

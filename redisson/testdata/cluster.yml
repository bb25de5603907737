# A cluster as Redisson 3.x files describe it: retired keys, nulls and class tags.
clusterServersConfig:
  nodeAddresses:
    - "redis://${NODE_A:-shard-a.invalid:7101}"
    - "redis://${NODE_B:-shard-b.invalid:7102}"
    - "redis://${NODE_C:-shard-c.invalid:7103}"
  scanInterval: 2500
  password: null
  clientName: null
  connectTimeout: 8000
  timeout: 6000
  idleConnectionTimeout: 45000
  retryAttempts: 5
  retryInterval: 200
  pingTimeout: 900
  reconnectionTimeout: 2000
  failedAttempts: 2
  readMode: "SLAVE"
  subscriptionMode: "SLAVE"
  loadBalancer: !<org.redisson.connection.balancer.RoundRobinLoadBalancer> {}
  masterConnectionPoolSize: 40
  masterConnectionMinimumIdleSize: 2
  slaveConnectionPoolSize: 40
  slaveConnectionMinimumIdleSize: 2
  subscriptionsPerConnection: 8
  subscriptionConnectionPoolSize: 20
  subscriptionConnectionMinimumIdleSize: 2
codec: !<org.redisson.codec.SnappyCodec> {}
threads: 0
nettyThreads: 0

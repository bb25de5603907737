addressResolverGroupFactory: !<org.redisson.connection.SequentialDnsAddressResolverFactory> {
  }
checkLockSyncedSlaves: true
cleanUpKeysAmount: 100
clusterServersConfig:
  checkMasterLinkStatus: false
  checkSlotsCoverage: true
  commandMapper: !<org.redisson.config.DefaultCommandMapper> {
    }
  connectTimeout: 10000
  credentialsResolver: !<org.redisson.client.DefaultCredentialsResolver> {
    }
  database: 0
  dnsMonitoringInterval: 5000
  failedSlaveCheckInterval: 180000
  failedSlaveNodeDetector: !<org.redisson.client.FailedConnectionDetector> {
    }
  failedSlaveReconnectionInterval: 3000
  idleConnectionTimeout: 10000
  keepAlive: false
  loadBalancer: !<org.redisson.connection.balancer.RoundRobinLoadBalancer> {
    }
  masterConnectionMinimumIdleSize: 24
  masterConnectionPoolSize: 64
  nameMapper: !<org.redisson.config.DefaultNameMapper> {
    }
  natMapper: !<org.redisson.config.DefaultNatMapper> {
    }
  nodeAddresses:
  - rediss://shard-a.invalid:7101
  - rediss://shard-b.invalid:7102
  pingConnectionInterval: 30000
  readMode: "SLAVE"
  reconnectionDelay: !<org.redisson.config.EqualJitterDelay> {}
  retryAttempts: 4
  retryDelay: !<org.redisson.config.ConstantDelay> {
    }
  scanInterval: 5000
  shardedSubscriptionMode: "AUTO"
  slaveConnectionMinimumIdleSize: 24
  slaveConnectionPoolSize: 64
  sslEnableEndpointIdentification: true
  sslProvider: "JDK"
  sslVerificationMode: "STRICT"
  subscriptionConnectionMinimumIdleSize: 1
  subscriptionConnectionPoolSize: 50
  subscriptionMode: "MASTER"
  subscriptionTimeout: 7500
  subscriptionsPerConnection: 5
  tcpKeepAliveCount: 0
  tcpKeepAliveIdle: 0
  tcpKeepAliveInterval: 0
  tcpNoDelay: true
  tcpUserTimeout: 0
  timeout: 3000
commandMapper: !<org.redisson.config.DefaultCommandMapper> {
  }
credentialsResolver: !<org.redisson.client.DefaultCredentialsResolver> {
  }
fairLockWaitTimeout: 300000
keepPubSubOrder: true
lazyInitialization: false
lockWatchdogBatchSize: 100
lockWatchdogTimeout: 30000
maxCleanUpDelay: 1800
minCleanUpDelay: 5
nameMapper: !<org.redisson.config.DefaultNameMapper> {
  }
nettyHook: !<org.redisson.client.DefaultNettyHook> {
  }
nettyThreads: 32
password: "0042"
protocol: "RESP2"
referenceEnabled: true
reliableTopicWatchdogTimeout: 600000
slavesSyncTimeout: 1000
sslProvider: "JDK"
sslVerificationMode: "STRICT"
tcpKeepAlive: true
tcpKeepAliveCount: 0
tcpKeepAliveIdle: 0
tcpKeepAliveInterval: 0
tcpNoDelay: true
tcpUserTimeout: 0
threads: 16
transportMode: "NIO"
useScriptCache: true
useThreadClassLoader: true
valkeyCapabilities: [
  ]

// Package redisson reads a Redisson configuration file, so that a Go service
// reaches the same Redis, and shares the same locks, as the Java services beside it.
//
//	cfg, err := redisson.Load("redisson.yml")
//	rdb, err := cfg.NewRedis()
//	locks, err := lock.NewClient(rdb, cfg.LockOptions())
//
// # Files
//
// A file is YAML or JSON of any Redisson generation, with one of the sections
// singleServerConfig, clusterServersConfig, sentinelServersConfig,
// masterSlaveServersConfig and replicatedServersConfig. It may take 1 MiB, nest 32
// deep, and grow to 4 MiB through its aliases and variables, counting 64 bytes more
// for each value. A key store may take 1 MiB too.
//
// It is in UTF-8, or in UTF-16 with a byte-order mark; comments may be in any encoding.
// Keys are case-sensitive, numbers may be quoted, and a numeric password keeps its text.
// A key that is null or empty is unset. Of a repeated key the last counts, with a warning.
// A class is written as !<org.redisson.codec.SnappyCodec> {} or as
// {"class": "org.redisson.codec.SnappyCodec"}.
//
// # Variables
//
// ${NAME}, ${NAME:-default} and Spring's ${NAME:default} are read from the
// environment. A variable's value is text, whatever quotes, colons or line breaks it
// holds; in a list of addresses it may hold several, with commas between. A default
// is part of the file, so ${NAME:-null} leaves its key unset. Comments may mention
// any variable.
//
// An empty default, or a variable that is set and empty, leaves its key unset too. A
// default may be a placeholder, four deep. Redisson itself does not expand Spring's form.
// Only in nodeAddresses, sentinelAddresses and slaveAddresses can a variable add list
// items, with or without quotes. To write ${...} in a password, put the password in a
// variable.
//
// # Spring
//
// A file with spring keys and no mode at its top level is read as Spring's
// application.yml. Its keys may be nested, dotted or both, and those that the
// configuration does not refer to are ignored.
//
//	spring:
//	  redis:
//	    host: cache.internal
//	    redisson:
//	      config: |
//	        singleServerConfig:
//	          address: redis://${spring.redis.host}:${REDIS_PORT:6379}
//
// The configuration is the YAML or JSON text of spring.redis.redisson.config, which wins
// over file. spring.data.redis.redisson.config is read with a warning, as Redisson's
// starter does not look there. It is an error to have only spring.redis.redisson.file
// (load the file that it names), only spring.redis.host and the like, or keys under
// "config:" with no "|". Other files are not read. Lines in messages are the file's; in
// a quoted config, they are the line where the string starts.
//
// Placeholders come from the environment, where ${redis.host} also finds REDIS_HOST, and
// then from the file's other properties. ${NAME:-default} warns when its default is used,
// since Spring would keep the dash.
//
// Profiles come from SPRING_PROFILES_ACTIVE, or else spring.profiles.active or
// spring.profiles.default, with include and group. A document applies if its
// spring.config.activate.on-profile, or the older spring.profiles, matches, and later
// documents win. on-cloud-platform is compared with SPRING_MAIN_CLOUD_PLATFORM. If no
// profile is named, and one would change the configuration, that is an error, as Java may
// get its profile from a command line. But a file's only configuration is read whatever
// its profile, with a warning.
//
// # Servers
//
// An address is scheme://[[user:]password@]host:port, with the scheme redis, valkey,
// rediss or valkeys. A single server may also be redis+uds://path or valkey+uds://path.
// The user and password are percent-decoded, and override the keys; in sentinelAddresses
// they are the Sentinels' own. The addresses of one list must agree on TLS, and on any
// credentials that they have. Without sentinelPassword, a Sentinel that asks for one
// gets password.
//
// On a cluster, readMode steers the program's own read-only commands: SLAVE (the default)
// to replicas, MASTER_SLAVE to any node, and MASTER to primaries. In other modes it has
// no effect.
//
// In replicated mode the nodes are asked for INFO replication at each scanInterval, and at
// once when a connection fails or a write is refused. When the primary has changed, every
// connection to the old one is closed, subscribers' too. If two nodes claim to be the
// primary, one with replicas wins, then the one in use, then the first listed.
//
// # Keys
//
// Times are in milliseconds. A timeout or a scanInterval of 0 takes its default, with a
// warning. These keys stand in the mode's section:
//
//	Key                        Default     In go-redis
//	username, password                     Username, Password
//	database                   0           DB
//	clientName                             ClientName
//	connectTimeout             10000       DialTimeout
//	timeout                    3000        ReadTimeout and WriteTimeout
//	idleConnectionTimeout      10000       ConnMaxIdleTime
//	retryAttempts              4           MaxRetries; on a cluster MaxRedirects, at least 2
//	retryDelay, retryInterval  1000-2000   MinRetryBackoff and MaxRetryBackoff, with its own jitter
//	reconnectionDelay          100         DialerRetryTimeout, from the strategy's shortest delay
//	connectionPoolSize         64          PoolSize, up to 100,000
//	connectionMinimumIdleSize  0           MinIdleConns; Redisson's default is 24
//	scanInterval               5000        ClusterStateReloadInterval; 1000 in replicated mode
//	tcpNoDelay                 true        set by the dialer
//	tcpKeepAlive, keepAlive    true        likewise
//	tcpKeepAliveIdle           Go's        likewise, in seconds
//	tcpKeepAliveInterval       Go's        likewise, in seconds
//	tcpKeepAliveCount          Go's        likewise
//
// Outside singleServerConfig, the pool's keys are masterConnectionPoolSize and
// masterConnectionMinimumIdleSize, and the dialer maps each address by natMap, or by a
// natMapper that is HostPortNatMapper with hostsPortMap or HostNatMapper with hostsMap.
// TLS checks the mapped host.
//
// A delay strategy is ConstantDelay with delay, or EqualJitterDelay, FullJitterDelay or
// DecorrelatedJitterDelay with baseDelay and maxDelay. The fields are ISO 8601 durations.
// A missing one, as in the {} that Redisson's toYAML writes, is PT0.1S, or PT1S for maxDelay.
//
// At the top level stand protocol (RESP2 by default), and the keys of [Config.LockOptions]
// and [Config.Codec]. As in Redisson 4, so may username, password, the tcp and ssl keys,
// and the refused classes. If one is in both places, Java's rule decides. The top level
// counts, except that:
//
//   - a top-level sslVerificationMode of STRICT overrides nothing;
//   - the section's tcpKeepAliveIdle, tcpKeepAliveInterval and tcpKeepAliveCount count, unless 0;
//   - tcpNoDelay is false, and tcpKeepAlive true, if either place says so;
//   - a class of your own in either place is an error.
//
// # Warnings and errors
//
// A key that is unknown, or has no effect in Go, is named in [Config.Warnings]: log
// them at start-up. A setting that cannot be ignored without disagreeing with Java
// or weakening security is an error: a nameMapper, say, or a key store that cannot
// be read. So are an unset variable and a bad address. Both kinds give the key and
// its line, and never a password. A [Config] is safe to print and to log.
//
// # TLS
//
// A rediss:// or valkeys:// address turns TLS on. sslTruststore and sslKeystore
// name PEM or PKCS#12 files, which are read once, by [Parse]. sslKeystoreType may say
// PKCS12, PEM or JKS, but the content decides. If sslEnableEndpointIdentification
// contradicts a sslVerificationMode beside it, the later counts. A setting that skips a
// check of the server, and a protocol older than TLSv1.2, are warnings.
//
// # What is shared with Java
//
// Locks are; cached values are not. [Config.Codec] is the Go codec most like the
// file's, and does not read what Java wrote.
//
// The repository's docs/redisson.md has the Go form of each call, the ssl keys, and the
// keys that are refused or have no effect.
package redisson

// Package redisson reads a Redisson configuration file, so that a Go service uses the same Redis,
// and shares the same locks, as the Java services beside it. Cached values are not shared.
//
//	cfg, err := redisson.Load("redisson.yml")
//	rdb, err := cfg.NewRedis()
//	locks, err := lock.NewClient(rdb, cfg.LockOptions())
//
// The repository's docs/redisson.md has the Go form of each call, the ssl keys, and the keys that
// are refused or have no effect. To read the source, start with parse in config.go.
//
// # Files
//
// A file is YAML or JSON, for any version of Redisson. It has one of the sections
// singleServerConfig, clusterServersConfig, sentinelServersConfig, masterSlaveServersConfig and
// replicatedServersConfig, and that section is its mode. A file or a key store may be up to 1 MiB.
// A file may nest 32 deep, and may grow to 4 MiB when its aliases and variables are expanded,
// counting 64 extra bytes for each value.
//
// The encoding is UTF-8, or UTF-16 with a byte-order mark. Comments may be in any encoding. Keys
// are case-sensitive, numbers may be quoted, and a numeric password is kept as written. A key that
// is null or empty is unset. If a key is repeated, the last one counts, with a warning. A class is
// written as !<org.redisson.codec.SnappyCodec> {} or as {"class":
// "org.redisson.codec.SnappyCodec"}.
//
// # Variables
//
// ${NAME}, ${NAME:-default} and Spring's ${NAME:default} are read from the environment, although
// Redisson itself does not expand Spring's form. Comments may mention any variable. A variable's
// value is plain text, whatever quotes, colons or line breaks it contains. Only in nodeAddresses,
// sentinelAddresses and slaveAddresses can it hold several list items, separated by commas, with or
// without quotes. To use a password that contains ${...}, put the password in a variable.
//
// A default is parsed as part of the file, so ${NAME:-null} leaves its key unset. So does an empty
// default, or a variable that is set to the empty string. A default may itself be a placeholder, up
// to four deep.
//
// # Spring
//
// A file that has spring keys and no mode at its top level is read as Spring's application.yml. Its
// keys may be nested, dotted or both. Keys that the Redisson configuration does not refer to are
// ignored.
//
//	spring:
//	  redis:
//	    host: cache.internal
//	    redisson:
//	      config: |
//	        singleServerConfig:
//	          address: redis://${spring.redis.host}:${REDIS_PORT:6379}
//
// The configuration is the YAML or JSON text of spring.redis.redisson.config, which overrides
// spring.redis.redisson.file. spring.data.redis.redisson.config is also read, but with a warning,
// because Redisson's starter does not look there. Other files are not read, so it is an error to
// have only spring.redis.redisson.file: load the file that it names. It is also an error to have
// only spring.redis.host and similar keys, or keys under "config:" with no "|". Line numbers in
// messages are those of the file. For a quoted config, they are the line where the string starts.
//
// A placeholder is looked up in the environment, where ${redis.host} also finds REDIS_HOST, and
// then among the file's other properties. ${NAME:-default} causes a warning when its default is
// used, because Spring would keep the dash.
//
// The active profiles come from SPRING_PROFILES_ACTIVE, or else spring.profiles.active or
// spring.profiles.default, extended by include and group. A document applies if its
// spring.config.activate.on-profile, or the older spring.profiles, matches. Later documents
// override earlier ones. on-cloud-platform is compared with SPRING_MAIN_CLOUD_PLATFORM. If no
// profile is named, but a profile would change the configuration, that is an error, because Java
// may get its profile from the command line. As an exception, if the file has only one
// configuration, it is read whatever its profile, with a warning.
//
// # Servers
//
// An address is scheme://[[user:]password@]host:port, where the scheme is redis, valkey, rediss or
// valkeys. A single server may also be redis+uds://path or valkey+uds://path. The user and password
// are percent-decoded, and override the username and password keys. In sentinelAddresses they are
// the Sentinels' own credentials. The addresses in one list must agree on TLS, and on any
// credentials that they have. If sentinelPassword is not set, a Sentinel that requires a password
// is sent the value of password.
//
// On a cluster, readMode routes the program's own read-only commands: SLAVE (the default) to
// replicas, MASTER_SLAVE to any node, and MASTER to primaries. In other modes it has no effect.
//
// In replicated mode, the nodes are sent INFO replication at each scanInterval, and at once when a
// connection fails or a write is refused. When the primary changes, every connection to the old one
// is closed, including those of subscribers. If several nodes say that they are the primary, one
// with replicas is preferred, then the one in use, then the first listed.
//
// # Keys
//
// Times are in milliseconds. A timeout or scanInterval of 0 takes its default, with a warning.
// These keys belong in the mode's section:
//
//	Key                        Default     In go-redis
//	username, password                     Username, Password
//	database                   0           DB
//	clientName                             ClientName
//	connectTimeout             10000       DialTimeout
//	timeout                    3000        ReadTimeout and WriteTimeout
//	idleConnectionTimeout      10000       ConnMaxIdleTime
//	retryAttempts              4           MaxRetries; on a cluster MaxRedirects, at least 2
//	retryDelay, retryInterval  1000-2000   MinRetryBackoff and MaxRetryBackoff, plus jitter
//	reconnectionDelay          100         DialerRetryTimeout, from the strategy's shortest delay
//	connectionPoolSize         64          PoolSize, up to 100,000
//	connectionMinimumIdleSize  0           MinIdleConns; Redisson's default is 24
//	scanInterval               5000        ClusterStateReloadInterval; 1000 in replicated mode
//	tcpNoDelay                 true        set by the dialer
//	tcpKeepAlive, keepAlive    true        set by the dialer
//	tcpKeepAliveIdle           Go's        set by the dialer, in seconds
//	tcpKeepAliveInterval       Go's        set by the dialer, in seconds
//	tcpKeepAliveCount          Go's        set by the dialer
//
// Outside singleServerConfig, the pool's keys are masterConnectionPoolSize and
// masterConnectionMinimumIdleSize. In those modes the dialer also translates each address by
// natMap, or by a natMapper that is either HostPortNatMapper with hostsPortMap or HostNatMapper
// with hostsMap. TLS verifies the translated host.
//
// A delay strategy is ConstantDelay with delay, or EqualJitterDelay, FullJitterDelay or
// DecorrelatedJitterDelay with baseDelay and maxDelay. The fields are ISO 8601 durations. A missing
// field, as in the {} that Redisson's toYAML writes, is PT0.1S, or PT1S for maxDelay.
//
// The top level has protocol (RESP2 by default), and the keys of [Config.LockOptions] and
// [Config.Codec]. As in Redisson 4, it may also have username, password, the tcp and ssl keys, and
// the keys of the refused classes. If a key is both there and in the mode's section, Java's rule
// applies. The top level wins, except that:
//
//   - a top-level sslVerificationMode of STRICT overrides nothing;
//   - the section's tcpKeepAliveIdle, tcpKeepAliveInterval and tcpKeepAliveCount win, unless 0;
//   - tcpNoDelay is false, and tcpKeepAlive true, if either place says so;
//   - a class of your own in either place is an error.
//
// # Warnings and errors
//
// [Config.Warnings] names each key that is unknown or has no effect in Go. Log the warnings at
// start-up. A setting is an error if ignoring it would make Go disagree with Java, or would weaken
// security. Examples are a nameMapper, and a key store that cannot be read. An unset variable and a
// bad address are errors too. Warnings and errors give the key and its line, and never a password.
// A [Config] is safe to print and to log.
//
// # TLS
//
// A rediss:// or valkeys:// address turns TLS on. sslTruststore and sslKeystore name PEM or PKCS#12
// files, which [Parse] reads once. sslKeystoreType may be PKCS12, PEM or JKS, but the file's
// content decides how it is read. If sslEnableEndpointIdentification contradicts an
// sslVerificationMode in the same section, the later key counts. A setting that skips a check of
// the server, or a protocol older than TLSv1.2, causes a warning.
package redisson

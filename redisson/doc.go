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
// deep, and grow to 4 MiB through its aliases and variables.
//
// It may also be a Spring application.yml that has the configuration as the text of
// spring.redis.redisson.config. SPRING_PROFILES_ACTIVE, or else the file, chooses
// among its profiles.
//
// # Variables
//
// ${NAME}, ${NAME:-default} and Spring's ${NAME:default} are read from the
// environment. A variable's value is text, whatever quotes, colons or line breaks it
// holds; in a list of addresses it may hold several, with commas between. A default
// is part of the file, so ${NAME:-null} leaves its key unset. Comments may mention
// any variable.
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
// name PEM or PKCS#12 files, which are read once, by [Parse].
//
// # What is shared with Java
//
// Locks are; cached values are not. [Config.Codec] is the Go codec most like the
// file's, and does not read what Java wrote.
//
// The repository's docs/redisson.md lists every key, and the Go form of each call.
package redisson

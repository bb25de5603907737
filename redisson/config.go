package redisson

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/codec"
	"github.com/corral/corral/lock"
)

const maxFileBytes = 1 << 20

var errTooLarge = errors.New("the file is larger than the limit of 1 MiB")

// A Config is a Redisson configuration that has been read and checked. It does not
// change, and is safe for concurrent use. No way of printing it shows a password.
type Config struct {
	summary  string
	warnings []string
	codec    codec.Codec
	lock     lock.Options

	// The passwords and keys are inside this closure, where reflection cannot go:
	// fmt skips the String method of a Config in somebody's unexported field.
	newRedis func() redis.UniversalClient
}

// Load reads the file at path, as [Parse] does.
func Load(path string) (*Config, error) {
	data, err := readFile(path)
	if err != nil {
		return nil, fmt.Errorf("redisson: %w", err)
	}
	c, err := parse(data)
	if err != nil {
		return nil, fmt.Errorf("redisson: %s: %w", path, err)
	}
	return c, nil
}

// Parse reads a configuration in YAML or JSON, or a Spring application.yml that has
// one inline. It looks up the environment variables and reads the key stores that
// data names. It dials nothing.
func Parse(data []byte) (*Config, error) {
	c, err := parse(data)
	if err != nil {
		return nil, fmt.Errorf("redisson: %w", err)
	}
	return c, nil
}

func parse(data []byte) (*Config, error) {
	r := new(report)
	top := readDocument(data, r)
	if r.err != nil {
		return nil, r.err
	}
	mode, section := chooseMode(top)
	if r.err != nil {
		return nil, r.err
	}
	s := scope{top, section}
	d := readDeployment(mode, s)
	c := &Config{
		summary:  d.summary(),
		codec:    readCodec(top.get("codec")),
		lock:     readLockOptions(top, d.options.ReadTimeout),
		newRedis: d.newClient,
	}
	s.refuseJavaCode()
	top.warnOfRest(idleTopKeys)
	section.warnOfRest(idleModeKeys)
	if r.err != nil {
		return nil, r.err
	}
	c.warnings = r.sortedWarnings()
	return c, nil
}

func readFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFileBytes+1))
	if len(data) > maxFileBytes {
		return nil, &os.PathError{Op: "read", Path: path, Err: errTooLarge}
	}
	return data, err
}

// NewRedis returns a new client of the configured servers, which the caller closes.
// It does not wait for them, so it succeeds while Redis is down.
//
// The client is a *redis.ClusterClient in cluster mode. In every other mode it is a
// *redis.Client that sends all commands to the primary, and follows a failover under
// Sentinel and in replicated mode. It keeps to the deadlines of contexts.
func (c *Config) NewRedis() (redis.UniversalClient, error) {
	if c == nil || c.newRedis == nil {
		return nil, errors.New("redisson: the Config did not come from Parse or Load")
	}
	return c.newRedis(), nil
}

// Codec returns the Go codec most like the file's, or else the cache's default.
// Cached values are not shared with Java, whichever it is.
//
//	SnappyCodec, SnappyCodecV2, or unset      codec.Snappy(codec.Msgpack())
//	MsgPackJacksonCodec                       codec.Msgpack()
//	JsonJacksonCodec, TypedJsonJacksonCodec,
//	and their Jackson3 forms                  codec.JSON()
//	StringCodec, ByteArrayCodec               codec.Raw(), for caches of string or []byte
//	any other, such as Kryo or LZ4            the default, with a warning
func (c *Config) Codec() codec.Codec { return c.codec }

// LockOptions returns the settings for [lock.NewClient]: Lease from
// lockWatchdogTimeout (30000 ms by default), Timeout from timeout, and ReplicaWait from
// slavesSyncTimeout (1000), or off if checkLockSyncedSlaves is false.
func (c *Config) LockOptions() lock.Options { return c.lock }

// Warnings names the settings that are unknown or have no effect in Go, and those
// that deserve a second look, in the order of their lines.
func (c *Config) Warnings() []string { return slices.Clone(c.warnings) }

// String gives the mode, the addresses, the database and whether TLS is on.
func (c Config) String() string { return c.summary }

// GoString is String, for the %#v verb.
func (c Config) GoString() string { return "redisson.Config{" + c.summary + "}" }

// LogValue is String, for log/slog.
func (c Config) LogValue() slog.Value { return slog.StringValue(c.summary) }

package redisson

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/codec"
	"github.com/corral/corral/lock"
)

const maxFileBytes = 1 << 20

var errTooLarge = errors.New("the file is larger than the limit of 1 MiB")

// A Config is a Redisson configuration that has been read and checked. It is immutable, and safe
// for concurrent use. Printing or logging it never shows a password.
type Config struct {
	summary  string
	warnings []string
	codec    codec.Codec
	lock     lock.Options

	// The passwords and keys are kept inside this closure, out of reach of reflection. A String
	// method is not enough, because fmt skips it for a Config in an unexported field.
	newRedis func() redis.UniversalClient
}

// Load reads the file at path, and parses it as [Parse] does.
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

// Parse reads a configuration in YAML or JSON, or a Spring application.yml that contains one. It
// looks up the environment variables, and reads the key stores, that data refers to. It opens no
// connection.
func Parse(data []byte) (*Config, error) {
	c, err := parse(data)
	if err != nil {
		return nil, fmt.Errorf("redisson: %w", err)
	}
	return c, nil
}

// parse turns data into a tree of values (document.go), picks the mode's section, and reads the
// settings from the tree (deployment.go). Finally it warns of the keys that nothing has read.
func parse(data []byte) (*Config, error) {
	r := new(report)
	top := readDocument(data, r)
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
	top.warnOfUnreadKeys(noEffectTopKeys)
	section.warnOfUnreadKeys(noEffectModeKeys)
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

// NewRedis returns a new client for the configured servers, which the caller must close. It does
// not wait for a connection, so it succeeds while Redis is down.
//
// In cluster mode the client is a *redis.ClusterClient. In every other mode it is a *redis.Client
// that sends all commands to the primary. It follows a failover under Sentinel and in replicated
// mode. The client respects the deadlines of contexts.
func (c *Config) NewRedis() (redis.UniversalClient, error) {
	if c == nil || c.newRedis == nil {
		return nil, errors.New("redisson: the Config did not come from Parse or Load")
	}
	return c.newRedis(), nil
}

// Codec returns the Go codec that is most like the file's, or else the cache's default. Whatever
// the codec, cached values are not shared with Java.
//
//	SnappyCodec, SnappyCodecV2, or unset      codec.Snappy(codec.Msgpack())
//	MsgPackJacksonCodec                       codec.Msgpack()
//	JsonJacksonCodec, TypedJsonJacksonCodec,
//	and their Jackson3 forms                  codec.JSON()
//	StringCodec, ByteArrayCodec               codec.Raw(), for caches of string or []byte
//	any other, such as Kryo or LZ4            the default, with a warning
func (c *Config) Codec() codec.Codec { return c.codec }

// LockOptions returns the settings for [lock.NewClient]. Lease comes from lockWatchdogTimeout
// (30000 ms by default), Timeout from timeout, and ReplicaWait from slavesSyncTimeout (1000 ms by
// default). ReplicaWait is off if checkLockSyncedSlaves is false.
func (c *Config) LockOptions() lock.Options { return c.lock }

// Warnings describes the settings that are unknown, have no effect in Go, or may be mistakes. They
// are in line order.
func (c *Config) Warnings() []string { return slices.Clone(c.warnings) }

// String returns the mode, the addresses, the database and whether TLS is on.
func (c Config) String() string { return c.summary }

// GoString returns the summary from String, for the %#v verb.
func (c Config) GoString() string { return "redisson.Config{" + c.summary + "}" }

// LogValue returns the summary from String, for log/slog.
func (c Config) LogValue() slog.Value { return slog.StringValue(c.summary) }

func readCodec(v *value) codec.Codec {
	standard := codec.Snappy(codec.Msgpack())
	if !v.isSet() {
		return standard
	}
	defer v.warnOfUnreadKeys(nil)
	switch v.class() {
	case "SnappyCodec", "SnappyCodecV2":
	case "MsgPackJacksonCodec":
		return codec.Msgpack()
	case "JsonJacksonCodec", "TypedJsonJacksonCodec", "JsonJackson3Codec", "TypedJsonJackson3Codec":
		return codec.JSON()
	case "StringCodec", "ByteArrayCodec":
		return codec.Raw()
	default:
		v.warn("Go has no such codec; Snappy over MessagePack is used")
	}
	return standard
}

func readLockOptions(top *value, timeout time.Duration) lock.Options {
	opts := lock.Options{
		Lease:       top.get("lockWatchdogTimeout").timeout(30 * time.Second),
		Timeout:     timeout,
		ReplicaWait: top.get("slavesSyncTimeout").timeout(time.Second),
	}
	if !top.get("checkLockSyncedSlaves").flag(true) {
		opts.ReplicaWait = -1
	}
	return opts
}

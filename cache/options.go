package cache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/corral/corral/codec"
	"github.com/corral/corral/internal/base/instance"
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/safecall"
	"github.com/corral/corral/internal/redisx/watchdog"
)

// ClientOptions configure a Client. The zero value of each is its default.
type ClientOptions struct {
	// Prefix starts every Redis key and channel. It has no braces. Default "corral".
	Prefix string
	// Timeout is how long a call waits for a Redis that is silent, whatever the go-redis
	// client's own settings. It must be longer than a round trip. Default 500ms.
	Timeout time.Duration
	// Logger gets changes of state, such as an outage, and never a line for each call. Default
	// slog.Default().
	Logger *slog.Logger
	// LocalBytes is one L1 budget for all the caches that set none. Their entries compete for it,
	// so it goes to those that are in use. Default: 64 MiB for each; negative: no L1.
	LocalBytes int64
	// Instance names this process to an operator, as the loader of a key. Default host:pid.
	Instance string
}

func (o ClientOptions) withDefaults() (_ ClientOptions, err error) {
	if strings.ContainsAny(o.Prefix, "{}") {
		return o, fmt.Errorf("option Prefix %q has a brace, which would decide the Cluster slot of every key", o.Prefix)
	}
	if err := checkDuration("Timeout", o.Timeout, time.Millisecond); err != nil {
		return o, err
	}
	o.Prefix = cmp.Or(o.Prefix, "corral")
	o.Timeout = cmp.Or(o.Timeout, 500*time.Millisecond)
	o.Logger = safecall.Logger(cmp.Or(o.Logger, slog.Default()))
	o.Instance, err = instance.Name(o.Instance)
	return o, err
}

// Options configure a Cache. The zero value of each is its default, but TTL or TTLFunc is required.
type Options[K comparable, V any] struct {
	// TTL is how long a value is served. It is required unless TTLFunc is set. Lowering it also
	// cuts short the entries that are stored already.
	TTL time.Duration
	// TTLFunc gives each value its own TTL. Zero or negative: do not cache this value.
	TTLFunc func(K, V) time.Duration
	// Jitter shortens each TTL at random by up to this share, so that entries
	// made together do not expire together. Default 0.1; negative: none.
	Jitter float64
	// KeyFunc gives a key's text. It is needed unless K is a string, an integer,
	// [16]byte or a flat struct of those. Keys with one text are one key, also in
	// the map that a BatchFunc returns. A loader gets a deep copy of the key.
	KeyFunc func(K) string
	// Codec encodes values. Default codec.Snappy(codec.Msgpack()).
	Codec codec.Codec
	// Version makes entries of any other Version misses, as are those of another
	// shape of V. Change it when a value's meaning changes but its shape does not.
	Version string
	// Shared gives every caller the one value that L1 holds, which saves a copy at each read.
	// Callers must then not change it. By default each caller gets its own copy.
	Shared bool
	// Clone copies a value for each caller, in place of [DeepCopy]. It must not change the value.
	Clone func(V) V
	// LocalBytes is the L1 budget, by an estimate of decoded size. Default: a share
	// of the Client's, or else 64 MiB. Negative: no L1.
	LocalBytes int64
	// MaxKeyBytes limits a key's text. A longer key is an error. Default 1024.
	MaxKeyBytes int
	// MaxValueBytes limits an encoded value. A larger one reaches its callers but
	// is not cached. Default 8 MiB. See also codec.Limits.
	MaxValueBytes int

	// NotFound is the application's own error for "no such row", such as pgx.ErrNoRows. A loader
	// may return it, and the error for an absent key matches it.
	NotFound error
	// NotFoundTTL is how long absence is cached. Default 30s, or TTL if that is
	// set and shorter; negative: absence is not cached.
	NotFoundTTL time.Duration

	// LoadTimeout bounds one load, its time in the queue included. Default 30s.
	LoadTimeout time.Duration
	// LockLease is the lease of the load lock, which is renewed while the load runs. It is how long
	// a dead instance can hold up a key. Default 3s.
	LockLease time.Duration
	// MaxLoads is the most loads of this cache that run at once in this instance. The rest queue,
	// and in an overload are shed. If the database cannot serve that many in time, the cache finds
	// a lower, adaptive limit by itself. Default 128; negative: neither this limit nor the adaptive
	// one.
	MaxLoads int
	// MaxFleetLoads is the most loads of this cache that run at once in all instances together. It
	// does not apply without Redis. Default, or negative: no limit.
	MaxFleetLoads int
	// MaxBatch is the most keys in one call of a BatchFunc. Default 500.
	MaxBatch int

	// MaxLag is how long another instance's write can go unnoticed here, even
	// when this instance is cut off from Redis. Default 5s.
	MaxLag time.Duration
	// Strict makes every write, on any instance, wait until this instance has dropped the older
	// value. The price is that this instance serves nothing from L1 during a Redis outage, and that
	// it delays writes by up to MaxLag if it dies.
	Strict bool
	// ReplicaLag is how long after a write the loader may still read the old data, as from a
	// replica, or because the write was made just before its commit. A value that is loaded within
	// that time expires just after it, and the next read waits for a new load, even with
	// RefreshAhead or StaleWhileRevalidate. See also [RecentlyWritten]. Default 5s; negative: the
	// loader never reads old data.
	ReplicaLag time.Duration

	// RefreshAhead reloads a key that is being read, late in its TTL, once for the fleet.
	RefreshAhead bool
	// StaleWhileRevalidate is how long past its TTL a value is served at once
	// while it is reloaded in the background.
	StaleWhileRevalidate time.Duration
	// RefreshContext is given the context of the read that starts a refresh or an audit. It returns
	// the context whose values the loader gets. By default the loader gets all of the read's
	// values, except the locks that it holds. Use RefreshContext to drop values that end with a
	// request, such as a transaction.
	RefreshContext func(read context.Context) context.Context
	// StaleIfError is how long past its TTL a value is served if its load fails, is
	// shed, or would outlast the caller's deadline or SoftTimeout.
	StaleIfError time.Duration
	// SoftTimeout is how long a caller waits for a load if there is a value within StaleIfError to
	// serve instead. The load goes on, unless an overload cancels it. Default: no limit.
	SoftTimeout time.Duration
	// Tags returns the tags of a value, 1024 at most. DeleteTags removes all values with a tag.
	Tags func(K, V) []string
	// Audit is the share of hits, from 0 to 1, that is compared with a new load in the background.
	// An entry that differs for longer than MaxLag is counted in Stats.Wrong, reported to
	// Hooks.OnWrong, and removed.
	Audit float64
}

func checkDuration(name string, d, least time.Duration) error {
	if d != 0 && d < least {
		return fmt.Errorf("option %s is %v, and must be at least %v", name, d, least)
	}
	return nil
}

func checkCount(name string, n int) error {
	if n < 0 {
		return fmt.Errorf("option %s is %d, and must not be negative", name, n)
	}
	return nil
}

func (o *Options[K, V]) check() error {
	if o.TTL == 0 && o.TTLFunc == nil {
		return errors.New("option TTL or TTLFunc is required")
	}
	if o.Shared && o.Clone != nil {
		return errors.New("options Shared and Clone are both set, but a value is either shared or copied")
	}
	if !(o.Jitter < 1) { // Written this way, the test refuses NaN too.
		return fmt.Errorf("option Jitter is %v, and must be a share below 1", o.Jitter)
	}
	if !(o.Audit >= 0 && o.Audit <= 1) {
		return fmt.Errorf("option Audit is %v, and must be a share from 0 to 1", o.Audit)
	}
	return cmp.Or(
		checkDuration("TTL", o.TTL, time.Millisecond),
		checkDuration("NotFoundTTL", max(o.NotFoundTTL, 0), time.Millisecond),
		checkDuration("LoadTimeout", o.LoadTimeout, time.Millisecond),
		checkDuration("LockLease", o.LockLease, watchdog.ShortestLease),
		checkDuration("MaxLag", o.MaxLag, watchdog.ShortestLease),
		checkDuration("ReplicaLag", max(o.ReplicaLag, 0), time.Millisecond),
		checkDuration("StaleWhileRevalidate", o.StaleWhileRevalidate, time.Millisecond),
		checkDuration("StaleIfError", o.StaleIfError, time.Millisecond),
		checkDuration("SoftTimeout", o.SoftTimeout, time.Nanosecond),
		checkCount("MaxBatch", o.MaxBatch),
		checkCount("MaxKeyBytes", o.MaxKeyBytes),
		checkCount("MaxValueBytes", o.MaxValueBytes),
	)
}

func (o *Options[K, V]) fillDefaults() {
	o.Jitter = max(cmp.Or(o.Jitter, 0.1), 0)
	o.MaxKeyBytes = cmp.Or(o.MaxKeyBytes, 1024)
	o.MaxValueBytes = cmp.Or(o.MaxValueBytes, 8<<20)
	o.NotFoundTTL = cmp.Or(o.NotFoundTTL, min(cmp.Or(o.TTL, monotime.Longest), 30*time.Second))
	o.LoadTimeout = cmp.Or(o.LoadTimeout, 30*time.Second)
	o.LockLease = cmp.Or(o.LockLease, 3*time.Second)
	o.MaxLoads = cmp.Or(o.MaxLoads, 128)
	o.MaxBatch = cmp.Or(o.MaxBatch, 500)
	o.MaxLag = cmp.Or(o.MaxLag, 5*time.Second)
	o.ReplicaLag = max(cmp.Or(o.ReplicaLag, defaultReplicaLag), 0)
	if o.Codec == nil {
		o.Codec = codec.Snappy(codec.Msgpack())
	}
	// Longer durations would overflow when they are added to a time.
	for _, d := range []*time.Duration{
		&o.LoadTimeout, &o.LockLease, &o.MaxLag, &o.ReplicaLag, &o.StaleWhileRevalidate, &o.StaleIfError, &o.SoftTimeout,
	} {
		*d = min(*d, monotime.Longest)
	}
}

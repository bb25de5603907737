package lock

import (
	"cmp"
	"fmt"
	"log/slog"
	"time"

	"github.com/corral/corral/internal/base/instance"
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/safecall"
	"github.com/corral/corral/internal/redisx/watchdog"
)

// Options configure a Client. A field that is left at zero takes its default.
type Options struct {
	// Lease is how long a lock stays taken after its holder's process dies. The watchdog renews a
	// lock every third of this time, and a read lock at least every 10s. The default is 30s.
	Lease time.Duration
	// Timeout is how long a call waits for a Redis that does not answer, regardless of the go-redis
	// client's own settings. The default is 3s.
	Timeout time.Duration
	// ReplicaWait is how long Lock waits for one replica to acknowledge the lock, if the primary
	// has replicas. The wait is also limited to half of Timeout. The default is 1s, and a negative
	// value turns the wait off. If Redis does not allow the wait, one line is logged.
	ReplicaWait time.Duration
	// Instance names this process to an operator who inspects a lock that it holds or waits for.
	// Java does not see it. It may have up to 256 bytes. The default is host:pid.
	Instance string
	// Logger receives changes of state, never a line for each call. The default is slog.Default().
	Logger *slog.Logger
}

func (o Options) withDefaults() (Options, error) {
	o.Lease = min(cmp.Or(o.Lease, 30*time.Second), monotime.Longest)
	o.Timeout = min(cmp.Or(o.Timeout, 3*time.Second), time.Hour)
	o.ReplicaWait = cmp.Or(o.ReplicaWait, time.Second)
	o.Logger = safecall.Logger(cmp.Or(o.Logger, slog.Default()))
	if o.Lease < watchdog.ShortestLease {
		return o, fmt.Errorf("option Lease is %v, and must be at least %v", o.Lease, watchdog.ShortestLease)
	}
	if o.Timeout < time.Millisecond {
		return o, fmt.Errorf("option Timeout is %v, and must be at least 1ms", o.Timeout)
	}
	var err error
	o.Instance, err = instance.Name(o.Instance)
	return o, err
}

// An Option changes one call that acquires a lock. A re-entry cannot change the length of the lease
// that it re-enters, so a re-entry's HoldAtLeast applies after Unlock, but not after a crash.
type Option func(*callOptions)

type callOptions struct {
	maxWait       time.Duration
	hasFixedLease bool
	fixedLease    time.Duration
	holdAtLeast   time.Duration
	tokenAbove    int64
}

// Wait makes the call give up with ErrNotAcquired after d. If d is zero or less, it tries once.
func Wait(d time.Duration) Option {
	return func(o *callOptions) { o.maxWait = min(d, monotime.Longest) }
}

// FixedLease makes the lock expire after d, with no renewal. The lease's context ends earlier, by a
// tenth of d or by one second, whichever is less. A read lock is also lost if Redis cannot be
// reached for one Options.Lease, because a Java reader may have cut it short in that time.
func FixedLease(d time.Duration) Option {
	return func(o *callOptions) {
		o.hasFixedLease = true
		o.fixedLease = min(d, monotime.Longest)
	}
}

// HoldAtLeast keeps the lock taken for d after it is acquired, even after Unlock or a crash. Use it
// so that an instance whose clock is late does not run a short scheduled job a second time.
func HoldAtLeast(d time.Duration) Option {
	return func(o *callOptions) { o.holdAtLeast = min(d, monotime.Longest) }
}

// maxTokenAbove leaves the fencing counter room to rise without overflowing.
const maxTokenAbove int64 = 1 << 62

// TokenAbove makes a Fenced lock's token, and all later ones, greater than n. Pass the highest
// token that your data store has seen, and tokens keep rising even after Redis has lost their
// counter. A re-entry fails if the token that it inherits is not greater than n. Other kinds of
// lock ignore this option.
//
// n may be at most 1<<62. From 1<<53 on, Redisson repeats tokens, and a warning is logged.
func TokenAbove(n int64) Option {
	return func(o *callOptions) { o.tokenAbove = n }
}

func applyOptions(opts []Option) (callOptions, error) {
	o := callOptions{maxWait: monotime.Longest}
	for _, opt := range opts {
		if opt != nil {
			opt(&o)
		}
	}
	if o.hasFixedLease && o.fixedLease < time.Millisecond {
		return o, fmt.Errorf("corral/lock: FixedLease is %v, and must be at least 1ms", o.fixedLease)
	}
	if o.tokenAbove > maxTokenAbove {
		return o, fmt.Errorf("corral/lock: TokenAbove is %d, over the limit of %d", o.tokenAbove, maxTokenAbove)
	}
	return o, nil
}

// millis returns d in milliseconds. It rounds up, so that a lease is never shorter than requested.
func millis(d time.Duration) int64 { return (max(d, 0) + time.Millisecond - 1).Milliseconds() }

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

// Options configure a Client. The zero value of each is its default.
type Options struct {
	// Lease is how long a lock outlives its holder's process. The watchdog renews
	// it every third of that, and a read lock at least every 10s. Default 30s.
	Lease time.Duration
	// Timeout is how long a call waits for a Redis that is silent, whatever the
	// go-redis client's own settings. Default 3s.
	Timeout time.Duration
	// ReplicaWait is how long a grant waits for one replica to acknowledge it,
	// where the primary has any. Half of Timeout bounds it too. Default 1s;
	// negative: grants do not wait. Where Redis does not allow the wait, one line is logged.
	ReplicaWait time.Duration
	// Instance names this process to an operator who looks at a lock that it holds
	// or waits for. Java does not see it. Up to 256 bytes. Default host:pid.
	Instance string
	// Logger hears of changes of state, never of each call. Default slog.Default().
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

// latchLife is longer than a command can be on its way.
func (o *Options) latchLife() time.Duration { return max(4*o.Timeout, 10*time.Second) }

// An Option changes one acquisition. A re-entry keeps the lease that it has, and its
// HoldAtLeast takes effect at Unlock.
type Option func(*terms)

type terms struct {
	maxWait     time.Duration
	fixed       bool
	lease       time.Duration // zero unless fixed
	holdAtLeast time.Duration
	tokenAbove  int64
}

// Wait gives up after d with ErrNotAcquired. Zero or less: try once.
func Wait(d time.Duration) Option {
	return func(t *terms) { t.maxWait = min(d, monotime.Longest) }
}

// FixedLease makes the lock expire after d, never renewed. The lease's context ends
// a tenth of d earlier, or a second if that is less. A read lock must also be confirmed
// within each Options.Lease, as a Java reader can cut it short.
func FixedLease(d time.Duration) Option {
	return func(t *terms) {
		t.fixed = true
		t.lease = min(d, monotime.Longest)
	}
}

// HoldAtLeast keeps the lock taken for d after the grant, even after Unlock or a
// crash, so that an instance whose clock is late does not run a short job again.
func HoldAtLeast(d time.Duration) Option {
	return func(t *terms) { t.holdAtLeast = min(d, monotime.Longest) }
}

// maxTokenAbove leaves a counter room to rise.
const maxTokenAbove = 1 << 62

// TokenAbove makes a Fenced lock's token, and all later ones, greater than n. Give it
// the highest token that your store has seen, and tokens go on rising even after Redis
// has lost their counter. n is 1<<62 at most. From 1<<53 on, Redisson repeats tokens,
// and a warning is logged. Other kinds ignore it, and a re-entry whose token is not
// greater fails.
func TokenAbove(n int64) Option {
	return func(t *terms) { t.tokenAbove = n }
}

func termsOf(opts []Option) (terms, error) {
	t := terms{maxWait: monotime.Longest}
	for _, opt := range opts {
		if opt != nil {
			opt(&t)
		}
	}
	if t.fixed && t.lease < time.Millisecond {
		return t, fmt.Errorf("corral/lock: FixedLease is %v, and must be at least 1ms", t.lease)
	}
	if t.tokenAbove > maxTokenAbove {
		return t, fmt.Errorf("corral/lock: TokenAbove is %d, over the limit of %d", t.tokenAbove, int64(maxTokenAbove))
	}
	return t, nil
}

// millis rounds up: a lease is never shorter than was asked for, and never zero.
func millis(d time.Duration) int64 { return (max(d, 0) + time.Millisecond - 1).Milliseconds() }

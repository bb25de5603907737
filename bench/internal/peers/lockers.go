package peers

import (
	"context"
	"errors"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/rueidis/rueidislock"

	"github.com/corral/corral/lock"
)

const (
	lockTTL    = 30 * time.Second
	eagerRetry = time.Millisecond
)

// An acquire function takes the lock through one client, waiting as long as necessary.
type acquire func(ctx context.Context) (release func(context.Context) error, err error)

// once locks and unlocks.
func (take acquire) once(ctx context.Context) error {
	release, err := take(ctx)
	if err != nil {
		return err
	}
	return release(ctx)
}

// A locker is a lock, set up as its own documentation shows. Each call of open
// makes a client with its own connections.
type locker struct {
	name string
	open func(b *bench, d *dialer, key string) (acquire, error)
}

// openWarm returns a client that has connected and loaded its scripts.
func (l locker) openWarm(ctx context.Context, b *bench, d *dialer, key string) (acquire, error) {
	take, err := l.open(b, d, key)
	if err != nil {
		return nil, err
	}
	return take, take.once(ctx)
}

var (
	corralSimple    = corralLock("Corral Simple", (*lock.Client).Simple)
	corralReentrant = corralLock("Corral Reentrant", (*lock.Client).Reentrant)
	corralFair      = corralLock("Corral Fair", (*lock.Client).Fair)
	redsyncDefault  = redsyncLock("redsync")
	redsyncEager    = redsyncLock("redsync, 1 ms retry", redsync.WithRetryDelay(eagerRetry))
	bsmDefault      = bsmLock("bsm/redislock", 100*time.Millisecond)
	bsmEager        = bsmLock("bsm/redislock, 1 ms retry", eagerRetry)
	rueidisLock     = locker{"rueidislock", (*bench).openRueidisLock}
	handOff         = locker{floor + "BLPOP hand-off", (*bench).openHandOff}
)

func corralLock(name string, kind func(*lock.Client, string) *lock.Mutex) locker {
	return locker{name, func(b *bench, d *dialer, key string) (acquire, error) {
		c, err := lock.NewClient(b.goRedis(d), lock.Options{})
		if err != nil {
			return nil, err
		}
		b.closeLater(c.Close)
		mutex := kind(c, key)
		return func(ctx context.Context) (func(context.Context) error, error) {
			lease, err := mutex.Lock(ctx)
			return lease.Unlock, err
		}, nil
	}}
}

func redsyncLock(name string, opts ...redsync.Option) locker {
	return locker{name, func(b *bench, d *dialer, key string) (acquire, error) {
		c := redsync.New(goredis.NewPool(b.goRedis(d)))
		return func(ctx context.Context) (func(context.Context) error, error) {
			// A redsync mutex stores its holder's token, so goroutines cannot share one.
			mutex := c.NewMutex(key, opts...)
			err := mutex.LockContext(ctx)
			for ctx.Err() == nil && outOfTries(err) {
				err = mutex.LockContext(ctx)
			}
			return func(ctx context.Context) error {
				_, err := mutex.UnlockContext(ctx)
				return err
			}, err
		}, nil
	}}
}

func outOfTries(err error) bool {
	_, taken := errors.AsType[*redsync.ErrTaken](err)
	return taken || errors.Is(err, redsync.ErrFailed)
}

func bsmLock(name string, retry time.Duration) locker {
	return locker{name, func(b *bench, d *dialer, key string) (acquire, error) {
		c := redislock.New(b.goRedis(d))
		opts := &redislock.Options{RetryStrategy: redislock.LinearBackoff(retry)}
		return func(ctx context.Context) (func(context.Context) error, error) {
			held, err := c.Obtain(ctx, key, lockTTL, opts)
			// Obtain gives up after one TTL.
			for ctx.Err() == nil && errors.Is(err, redislock.ErrNotObtained) {
				held, err = c.Obtain(ctx, key, lockTTL, opts)
			}
			return held.Release, err
		}, nil
	}}
}

func (b *bench) openRueidisLock(d *dialer, key string) (acquire, error) {
	c, err := rueidislock.NewLocker(rueidislock.LockerOption{
		ClientOption: b.rueidisOptions(d), KeyPrefix: key, KeyMajority: 1, NoLoopTracking: true,
	})
	if err != nil {
		return nil, err
	}
	b.closers = append(b.closers, c.Close)
	return func(ctx context.Context) (func(context.Context) error, error) {
		_, release, err := c.WithContext(ctx, "lock")
		return func(context.Context) error {
			release()
			return nil
		}, err
	}, nil
}

// openHandOff passes one token through a Redis list. It has no lease, so it is not a usable lock,
// but no lock can hand over more cheaply or more fairly.
func (b *bench) openHandOff(d *dialer, key string) (acquire, error) {
	rdb := b.goRedis(d)
	release := func(ctx context.Context) error { return rdb.RPush(ctx, key, "token").Err() }
	wait := func(ctx context.Context) (func(context.Context) error, error) {
		return release, rdb.BLPop(ctx, lockTTL, key).Err()
	}
	ctx := context.Background()
	// Each client pushes a token, and then trims the list so that exactly one remains.
	return wait, errors.Join(release(ctx), rdb.LTrim(ctx, key, 0, 0).Err())
}

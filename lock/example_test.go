package lock_test

import (
	"context"
	"fmt"
	"log"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/lock"
)

// connect does what a service would do at start-up.
func connect() (rdb *redis.Client, locks *lock.Client, stop func()) {
	rdb, stopRedis := redistest.ForExample()
	locks, err := lock.NewClient(rdb, lock.Options{})
	if err != nil {
		log.Fatal(err)
	}
	return rdb, locks, func() {
		_ = locks.Close()
		stopRedis()
	}
}

// claimCoupon reads and then writes, so it loses claims unless it runs under a lock.
func claimCoupon(ctx context.Context, rdb redis.Cmdable) error {
	claimed, _ := rdb.Get(ctx, "claimed").Int()
	return rdb.Set(ctx, "claimed", claimed+1, 0).Err()
}

func ExampleMutex_Do() {
	rdb, locks, stop := connect()
	defer stop()

	var claims sync.WaitGroup
	for range 50 {
		claims.Go(func() {
			err := locks.Reentrant("coupon").Do(ctx, func(ctx context.Context) error {
				return claimCoupon(ctx, rdb)
			})
			if err != nil {
				log.Print(err)
			}
		})
	}
	claims.Wait()
	fmt.Println(rdb.Get(ctx, "claimed").Val())
	// Output: 50
}

func buy(ctx context.Context, locks *lock.Client, rdb redis.Cmdable, id int) (sold bool, err error) {
	err = locks.Simple(fmt.Sprint("stock:", id)).Do(ctx, func(ctx context.Context) error {
		left, err := rdb.Get(ctx, fmt.Sprint("left:", id)).Int()
		if sold = err == nil && left > 0; sold {
			err = rdb.Set(ctx, fmt.Sprint("left:", id), left-1, 0).Err()
		}
		return err
	}, lock.FixedLease(10*time.Second))
	return sold, err
}

// A flash sale: 30 buyers and 5 items.
func ExampleFixedLease() {
	rdb, locks, stop := connect()
	defer stop()
	rdb.Set(ctx, "left:42", 5, 0)

	var buyers sync.WaitGroup
	var sales atomic.Int64
	for range 30 {
		buyers.Go(func() {
			if sold, err := buy(ctx, locks, rdb, 42); sold && err == nil {
				sales.Add(1)
			}
		})
	}
	buyers.Wait()
	fmt.Println(sales.Load())
	// Output: 5
}

// saveReport is a store that refuses a token lower than one it has seen. In SQL that
// is UPDATE ... SET token = $1 WHERE token <= $1.
func saveReport(ctx context.Context, rdb redis.Cmdable, token int64, text string) bool {
	saved, _ := rdb.Eval(ctx, `
		if tonumber(redis.call('HGET', KEYS[1], 'token') or 0) > tonumber(ARGV[1]) then return 0 end
		redis.call('HSET', KEYS[1], 'token', ARGV[1], 'text', ARGV[2])
		return 1`, []string{"saved"}, token, text).Bool()
	return saved
}

func ExampleToken() {
	rdb, locks, stop := connect()
	defer stop()
	report := locks.Fenced("report")

	paused, err := report.Lock(ctx, lock.FixedLease(50*time.Millisecond))
	if err != nil {
		log.Fatal(err)
	}
	oldToken, _ := lock.Token(paused.Context(), "report")

	// The first holder stalls. Its lease runs out, and another takes over.
	_ = report.Do(ctx, func(ctx context.Context) error {
		token, _ := lock.Token(ctx, "report")
		fmt.Println("higher:", token > oldToken, "saved:", saveReport(ctx, rdb, token, "current"))
		return nil
	})
	fmt.Println("late save:", saveReport(ctx, rdb, oldToken, "late"))
	// Output:
	// higher: true saved: true
	// late save: false
}

// Every instance's cron fires, and one runs the job.
func ExampleHoldAtLeast() {
	_, locks, stop := connect()
	defer stop()

	for range 2 {
		ran, err := locks.Simple("nightly").TryDo(ctx, func(context.Context) error {
			return nil
		}, lock.HoldAtLeast(10*time.Minute))
		fmt.Println(ran, err)
	}
	// Output:
	// true <nil>
	// false <nil>
}

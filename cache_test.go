// This file is a tour of the promises in docs/promises.md, one short test for each, through the
// public API alone. The tests in cache/ force the races behind the same promises on real servers.
//
// Most tests run in a testing/synctest bubble. There, time is virtual, and synctest.Wait returns
// once every instance has done all that it can, so the order of events is fixed.

package corral_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/cache/cachetest"
	"github.com/corral/corral/loader"
)

// Promise 1: one load.
func TestAFleetLoadsAMissOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var loads atomic.Int64
		slowQuery := func(context.Context, int) (string, error) {
			loads.Add(1)
			time.Sleep(time.Second)
			return "Ada", nil
		}

		var callers sync.WaitGroup
		for _, instance := range openFleet(t, 4, options{}) {
			for range 50 {
				callers.Go(func() { wantRead(t, instance, slowQuery, "Ada") })
			}
		}
		callers.Wait()

		if n := loads.Load(); n != 1 {
			t.Errorf("200 callers on 4 instances caused %d loads, want 1", n)
		}
	})
}

// Promise 2: a write beats a load.
func TestAWriteBeatsALoadThatIsUnderWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fleet := openFleet(t, 3, options{})

		// A load reads the old row, and stalls before it returns.
		resume := make(chan struct{})
		go wantRead(t, fleet[0], returnsAfter(resume, "old"), "old")
		synctest.Wait()

		// Another instance changes the row and deletes the key. Then the load ends.
		must(t, fleet[1].Delete(t.Context(), key))
		close(resume)
		synctest.Wait()

		// The old row went to the load's own caller, and was not cached anywhere.
		for _, instance := range fleet {
			wantRead(t, instance, returns("new"), "new")
		}
	})
}

// Promise 3: bounded staleness.
func TestADeleteReachesEveryInstance(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fleet := openFleet(t, 3, options{})
		for _, instance := range fleet {
			wantRead(t, instance, returns("old"), "old")
			wantRead(t, instance, returns("not loaded"), "old")
			if instance.Stats().LocalHits != 1 {
				t.Fatal("the second read did not come from L1")
			}
		}

		must(t, fleet[0].Delete(t.Context(), key))
		wantRead(t, fleet[0], returns("new"), "new") // The writer sees its own write at once.

		synctest.Wait() // The others need a round trip.
		for _, instance := range fleet[1:] {
			wantRead(t, instance, returns("not loaded"), "new")
		}
	})
}

// Promise 4: Strict, on request.
func TestAStrictWriteReturnsOnlyWhenEveryInstanceHasIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fleet := openFleet(t, 3, options{Strict: true})
		for version := range 20 {
			name := fmt.Sprint("version ", version)
			must(t, fleet[0].Set(t.Context(), key, name))

			// Unlike the test above, this one does not wait before it reads.
			for _, instance := range fleet {
				wantRead(t, instance, returns("not loaded"), name)
			}
		}
	})
}

// Promise 5: Redis can fail. The Redis of a Fleet cannot be stopped, so this test uses a client
// whose every dial fails.
func TestReadsGoOnWhileRedisIsDown(t *testing.T) {
	rdb := redis.NewClient(&redis.Options{
		Addr:          "127.0.0.1:1", // The Dialer ignores the address.
		Dialer:        func(context.Context, string, string) (net.Conn, error) { return nil, errors.New("no Redis") },
		DialerRetries: 1,
	})
	defer rdb.Close()
	client, err := cache.NewClient(rdb, cache.ClientOptions{Logger: slog.New(slog.DiscardHandler)})
	must(t, err)
	defer client.Close()
	instance, err := cache.New(client, "names", options{TTL: time.Hour, MaxLag: time.Hour})
	must(t, err)

	// The loader answers the first read, and L1 the second.
	wantRead(t, instance, returns("old"), "old")
	wantRead(t, instance, returns("not loaded"), "old")

	// A write reports the outage, and still takes effect on its own instance.
	wantError(t, instance.Delete(t.Context(), key), cache.ErrUnavailable)
	wantRead(t, instance, returns("new"), "new")
}

// Promise 6: one caller cannot hurt another.
func TestACallerWhoLeavesHurtsNobodyElse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		instance := openFleet(t, 1, options{})[0]

		// The first caller starts the load, and a second one waits for it too.
		resume := make(chan struct{})
		ctx, cancel := context.WithCancel(t.Context())
		firstErr := goRead(ctx, instance, key, returnsAfter(resume, "Ada"))
		synctest.Wait()
		var second sync.WaitGroup
		second.Go(func() { wantRead(t, instance, returns("not loaded"), "Ada") })
		synctest.Wait()

		cancel()
		wantError(t, <-firstErr, context.Canceled)

		close(resume)
		second.Wait()
	})
}

// Promise 6: one caller cannot hurt another.
func TestALoaderThatPanicsFreesItsKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fleet := openFleet(t, 2, options{})

		_, err := fleet[0].GetOrLoad(t.Context(), key, func(context.Context, int) (string, error) { panic("a bug") })
		if err == nil || !strings.Contains(err.Error(), "a bug") {
			t.Errorf("got error %v, want one that reports the panic", err)
		}

		began := time.Now()
		wantRead(t, fleet[1], returns("Ada"), "Ada")
		if waited := time.Since(began); waited > 0 {
			t.Errorf("another instance waited %v for the key", waited)
		}
	})
}

// Promise 7: bad bytes are a miss.
func TestAnEntryOfAnotherShapeIsAMiss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// In the middle of a deploy, two instances disagree on the type of a cache's values.
		clients := cachetest.Fleet(t, 2)
		before, err := cache.New(clients[0], "names", cache.Options[int, []byte]{TTL: time.Hour})
		must(t, err)
		after, err := cache.New(clients[1], "names", options{TTL: time.Hour})
		must(t, err)

		must(t, before.Set(t.Context(), key, []byte("in the old shape")))
		wantRead(t, after, returns("Ada"), "Ada")
	})
}

// Promise 9: a value comes back as it went in.
func TestEachCallerGetsItsOwnCopy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		roles := openFleet(t, 1, cache.Options[int, []string]{})[0]
		load := func(context.Context, int) ([]string, error) { return []string{"reader"}, nil }

		for range 3 {
			mine, err := roles.GetOrLoad(t.Context(), key, load)
			must(t, err)
			if mine[0] != "reader" {
				t.Fatalf("got %q, which an earlier caller wrote into its own copy", mine)
			}
			mine[0] = "admin"
		}
	})
}

// Promise 10: overload sheds, and never collapses.
func TestOverloadIsRefusedEarly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const queryTime = 2 * time.Second
		instance := openFleet(t, 1, options{MaxLoads: 1, LoadTimeout: 3 * time.Second})[0]
		slowQuery := func(context.Context, int) (string, error) {
			time.Sleep(queryTime)
			return "Ada", nil
		}

		// From its first load, the cache learns how long a query takes.
		wantRead(t, instance, slowQuery, "Ada")

		// One load takes the only permit. A load behind it could not end within LoadTimeout.
		admitted := goRead(t.Context(), instance, key+1, slowQuery)
		synctest.Wait()
		began := time.Now()
		_, err := instance.GetOrLoad(t.Context(), key+2, slowQuery)
		wantError(t, err, cache.ErrOverloaded)
		if waited := time.Since(began); waited >= queryTime {
			t.Errorf("the refusal took %v, which is no sooner than a free permit", waited)
		}
		must(t, <-admitted)
	})
}

// Promise 8 is tested in lock/. Promises 11 and 12 need a database, and are tested in test/follow/.

// key is the key that wantRead reads.
const key = 42

type (
	names   = cache.Cache[int, string]
	options = cache.Options[int, string]
)

// openFleet opens the same cache on n instances that share one Redis. It must run in a bubble.
func openFleet[V any](t *testing.T, n int, opts cache.Options[int, V]) []*cache.Cache[int, V] {
	t.Helper()
	opts.TTL = time.Hour
	var fleet []*cache.Cache[int, V]
	for _, client := range cachetest.Fleet(t, n) {
		instance, err := cache.New(client, "names", opts)
		must(t, err)
		fleet = append(fleet, instance)
	}
	synctest.Wait()
	return fleet
}

// returns makes a loader that finds name in the database.
func returns(name string) loader.Func[int, string] {
	return func(context.Context, int) (string, error) { return name, nil }
}

// returnsAfter makes a loader that waits until resume is closed. Like a real query, it fails if
// its context has been cancelled.
func returnsAfter(resume <-chan struct{}, name string) loader.Func[int, string] {
	return func(ctx context.Context, _ int) (string, error) {
		<-resume
		return name, ctx.Err()
	}
}

// goRead reads id on a goroutine, and returns the channel of its error.
func goRead(ctx context.Context, instance *names, id int, load loader.Func[int, string]) <-chan error {
	done := make(chan error, 1)
	go func() {
		_, err := instance.GetOrLoad(ctx, id, load)
		done <- err
	}()
	return done
}

// wantRead checks what GetOrLoad returns for key. Any goroutine may call it.
func wantRead(t *testing.T, instance *names, load loader.Func[int, string], want string) {
	t.Helper()
	if got, err := instance.GetOrLoad(t.Context(), key, load); got != want || err != nil {
		t.Errorf("GetOrLoad returned %q and error %v, want %q", got, err, want)
	}
}

func wantError(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("got error %v, want %v", err, want)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

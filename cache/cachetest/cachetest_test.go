package cachetest_test

import (
	"context"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/cache/cachetest"
	. "github.com/corral/corral/internal/testenv/redistest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type (
	options = cache.Options[int, string]
	names   = cache.Cache[int, string]
)

func open(t *testing.T, n int, opts options) (caches []*names) {
	if opts.TTL == 0 {
		opts.TTL = time.Hour
	}
	for _, client := range cachetest.Fleet(t, n) {
		c, err := cache.New(client, "names", opts)
		Must(t, err)
		caches = append(caches, c)
	}
	return caches
}

// read returns what c has for key 1. On a miss, the loader returns fresh.
func read(t *testing.T, c *names, fresh string) string {
	v, err := c.GetOrLoad(t.Context(), 1, func(context.Context, int) (string, error) { return fresh, nil })
	Must(t, err)
	return v
}

// inBothTimes runs test in real time and in virtual time, in parallel with the other tests.
func inBothTimes(t *testing.T, test func(*testing.T)) {
	t.Parallel()
	t.Run("real", func(t *testing.T) {
		t.Parallel()
		test(t)
	})
	t.Run("virtual", func(t *testing.T) {
		t.Parallel()
		synctest.Test(t, test)
	})
}

func TestTheFleetLoadsOnce(t *testing.T) {
	inBothTimes(t, func(t *testing.T) {
		var loads atomic.Int64
		var callers sync.WaitGroup
		caches := open(t, 3, options{LockLease: time.Minute})
		gate := make(chan struct{})
		for _, c := range slices.Repeat(caches, 50) {
			callers.Go(func() {
				v, err := c.GetOrLoad(t.Context(), 1, func(context.Context, int) (string, error) {
					loads.Add(1)
					<-gate
					return "Ada", nil
				})
				if v != "Ada" {
					t.Errorf("got %q, %v", v, err)
				}
			})
		}
		Eventually(t, "one is loading", func() bool { return loads.Load() > 0 })
		info, err := caches[0].Inspect(t.Context(), 1)
		close(gate)
		callers.Wait()
		Must(t, err)
		Equal(t, "the loader has a name", strings.HasPrefix(info.Loader, "instance-"), true)
		Equal(t, "loads", loads.Load(), 1)
	})
}

func TestWritesReachAnotherL1(t *testing.T) {
	for name, write := range map[string]func(context.Context, *names) error{
		"Delete":     func(ctx context.Context, c *names) error { return c.Delete(ctx, 1) },
		"DeleteTags": func(ctx context.Context, c *names) error { return c.DeleteTags(ctx, "all") },
	} {
		opts := options{Tags: func(int, string) []string { return []string{"all"} }}
		t.Run(name, func(t *testing.T) {
			inBothTimes(t, func(t *testing.T) {
				c := open(t, 2, opts)
				Eventually(t, "it is in L1", func() bool {
					read(t, c[1], "old")
					info, _ := c[1].Inspect(t.Context(), 1)
					return info.Local
				})
				Must(t, write(t.Context(), c[0]))
				Eventually(t, "it has gone", func() bool { return read(t, c[1], "new") == "new" })
			})
		})
		t.Run(name+" by Wait", func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := open(t, 5, opts)
				for i := range 20 {
					for _, reader := range c {
						Equal(t, "value", read(t, reader, fmt.Sprint(i)), fmt.Sprint(i))
					}
					Must(t, write(t.Context(), c[i%len(c)]))
					synctest.Wait()
				}
			})
		})
	}
}

func TestStrictNeedsNoWait(t *testing.T) {
	inBothTimes(t, func(t *testing.T) {
		c := open(t, 2, options{Strict: true})
		for i := range 5 {
			Must(t, c[0].Set(t.Context(), 1, fmt.Sprint(i)))
			Equal(t, "from L2", read(t, c[1], "loaded"), fmt.Sprint(i))
			Equal(t, "from L1", read(t, c[1], "loaded"), fmt.Sprint(i))
		}
	})
}

func TestTTLsPassInVirtualTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open(t, 2, options{TTL: time.Hour, Jitter: -1})
		read(t, c[0], "old")
		time.Sleep(59 * time.Minute)
		Equal(t, "before its end", read(t, c[1], "new"), "old")
		time.Sleep(2 * time.Minute)
		Equal(t, "after it", read(t, c[1], "new"), "new")
	})
}

func TestFleetsShareNothing(t *testing.T) {
	inBothTimes(t, func(t *testing.T) {
		read(t, open(t, 1, options{})[0], "one")
		Equal(t, "value", read(t, open(t, 1, options{})[0], "another"), "another")
	})
}

func TestLongPipelinesAndLargeValuesPass(t *testing.T) {
	inBothTimes(t, func(t *testing.T) {
		c := open(t, 2, options{})
		keys, values := make([]int, 200), make(map[int]string)
		for i := range keys {
			keys[i] = i
			values[i] = strings.Repeat("x", 400)
		}
		values[0] = strings.Repeat("large", 1<<18)
		for i, loaded := range []map[int]string{values, nil} {
			got, err := c[i].GetOrLoadMany(t.Context(), keys, func(context.Context, []int) (map[int]string, error) { return loaded, nil })
			Must(t, err)
			Equal(t, "values", len(got) == len(keys) && got[0] == values[0], true)
		}
	})
}

func TestABubbleMayEndAtOnceOrInALoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { cachetest.Fleet(t, 1) })
	synctest.Test(t, func(t *testing.T) { open(t, 3, options{}) })
	synctest.Test(t, func(t *testing.T) {
		for _, c := range open(t, 2, options{}) {
			hang := func(ctx context.Context, _ int) (string, error) {
				<-ctx.Done()
				return "", ctx.Err()
			}
			go func() { _, _ = c.GetOrLoad(context.Background(), 1, hang) }()
		}
		synctest.Wait()
	})
}

// A spy is a test whose output and failure can be read.
type spy struct {
	testing.TB
	log LogBuffer
}

func (s *spy) Output() io.Writer { return &s.log }

func (s *spy) Fatalf(format string, args ...any) {
	fmt.Fprintf(&s.log, format, args...)
	runtime.Goexit()
}

func TestAnEmptyFleetFails(t *testing.T) {
	s := &spy{TB: t}
	var run sync.WaitGroup
	run.Go(func() { cachetest.Fleet(s, 0) })
	run.Wait()
	Equal(t, "message", s.log.String(), "cachetest: a Fleet needs at least one instance, and n is 0")
}

func TestEachInstanceLogsToTheTest(t *testing.T) {
	type partlyHidden struct{ Shown, hidden int }
	s := &spy{TB: t}
	for i, client := range cachetest.Fleet(s, 2) {
		c, err := cache.New(client, "c", cache.Options[int, partlyHidden]{TTL: time.Hour})
		Must(t, err)
		Must(t, c.Set(t.Context(), 1, partlyHidden{1, 2}))
		Equal(t, "its warning", s.log.Count(fmt.Sprint("instance=instance-", i)) > 0, true)
	}
}

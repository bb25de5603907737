package l1

import (
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/corral/corral/internal/base/monotime"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func open[T any](t *testing.T, budget int64) *Cache[T] {
	c := New[T](budget)
	t.Cleanup(c.Close)
	return c
}

func put[T any](c *Cache[T], id uint64, v T, size int64) *Item[T] {
	item := &Item[T]{Value: v}
	c.Put(id, item, size, monotime.Now().Add(time.Hour))
	c.Trim()
	return item
}

func use[T any](c *Cache[T], id uint64) {
	if item := c.Get(id); item != nil {
		c.Used(item, monotime.Now())
	}
}

// awaitPolicy waits until ristretto has applied its queue, and the second chances that follow.
func awaitPolicy[T any](c *Cache[T]) {
	p := c.current.Load().policy
	for before := int64(-1); before != p.queuedBytes.Load(); {
		before = p.queuedBytes.Load()
		p.ristretto.Load().Wait()
	}
}

// checkUsage checks the Usage of an idle Cache against its contents and its budget.
func checkUsage[T any](t *testing.T, c *Cache[T]) {
	t.Helper()
	awaitPolicy(c)
	var sum int64
	buckets := c.current.Load().index.table.Load().buckets
	for i := range buckets {
		for item := buckets[i].Load(); item != nil; item = item.next.Load() {
			sum += item.cost
		}
	}
	if _, bytes, _ := c.Usage(); bytes != sum || bytes > c.budget {
		t.Errorf("Usage says %d bytes, the items cost %d, and the budget is %d", bytes, sum, c.budget)
	}
}

func TestChangesTakeEffectAtOnce(t *testing.T) {
	c := open[int](t, 1<<20)
	for v := range 2 {
		if item := put(c, 1, v, 100); c.Get(1) != item {
			t.Fatalf("Put %d is not there", v)
		}
	}
	put(c, 2, 0, 100)
	c.Delete(1)
	if items, _, _ := c.Usage(); c.Get(1) != nil || c.Get(2) == nil || items != 1 {
		t.Errorf("after Delete: %v, %v, %d items", c.Get(1), c.Get(2), items)
	}
	checkUsage(t, c)
	c.Clear()
	if items, bytes, evictions := c.Usage(); c.Get(2) != nil || items != 0 || bytes != 0 || evictions != 0 {
		t.Errorf("after Clear: %v, %d items, %d bytes, %d evictions", c.Get(2), items, bytes, evictions)
	}
}

func TestAnItemOverTheBudgetStillReplaces(t *testing.T) {
	for _, budget := range []int64{0, 1, 1 << 20} {
		c := open[int](t, budget)
		put(c, 1, 1, 0)
		put(c, 1, 2, 1<<20)
		if item := c.Get(1); item != nil {
			t.Errorf("budget %d: holds %d", budget, item.Value)
		}
	}
}

func TestNothingIsEvictedWithinTheBudget(t *testing.T) {
	c := open[int](t, 1<<20)
	for id := range uint64(700) {
		put(c, id, 0, 1000)
	}
	checkUsage(t, c)
	if items, _, evictions := c.Usage(); items != 700 || evictions != 0 {
		t.Errorf("%d items, %d evictions", items, evictions)
	}
}

func TestOneTrimIsEnoughForABatchOverTheBudget(t *testing.T) {
	c := open[int](t, 1<<20)
	for id := range uint64(1500) {
		c.Put(id, new(Item[int]), 1000, monotime.Now().Add(time.Hour))
	}
	c.Trim()
	checkUsage(t, c)
}

func TestAnExpiredItemLeavesWithTheWindow(t *testing.T) {
	c := open[int](t, 1<<20)
	c.Put(1, new(Item[int]), 1<<19, monotime.Now())
	c.Trim()
	if items, _, evictions := c.Usage(); items != 0 || evictions != 0 {
		t.Errorf("%d items, %d evictions", items, evictions)
	}
}

func TestAnUnusedItemIsAdmittedOnlyWhenItComesAgain(t *testing.T) {
	c := open[int](t, 1<<20)
	const newcomer, overTheWindow = 1000, 400 << 10
	for id := range uint64(2) {
		put(c, id, 0, overTheWindow)
	}
	for try, want := range []bool{false, true} {
		awaitPolicy(c)
		put(c, newcomer, 0, overTheWindow)
		awaitPolicy(c)
		if (c.Get(newcomer) != nil) != want {
			t.Errorf("after try %d it is there: %t", try+1, !want)
		}
	}
	checkUsage(t, c)
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestChurnStaysWithinTheBudget(t *testing.T) {
	const budget = 8 << 20
	for name, next := range map[string]func(i uint64) (id uint64, size int64){
		"small items":   func(i uint64) (uint64, int64) { return i, 64 },
		"mixed items":   func(i uint64) (uint64, int64) { return i, 64 << (i % 11) },
		"growing items": func(i uint64) (uint64, int64) { return i % 2000, int64(i) },
		"one key":       func(uint64) (uint64, int64) { return 1, 4096 },
	} {
		t.Run(name, func(t *testing.T) {
			before, c := liveHeap(), open[[]byte](t, budget)
			for i, total := uint64(0), int64(0); total < 4*budget && i < 60_000; i++ {
				id, size := next(i)
				total += put(c, id, make([]byte, size), size).cost - overhead
				if _, bytes, _ := c.Usage(); bytes > budget+budget/8 {
					t.Fatalf("%d bytes after %d items", bytes, i)
				}
			}
			checkUsage(t, c)
			ratio := float64(liveHeap()-before) / budget
			t.Logf("the heap is %.2f of the budget", ratio)
			if ratio > 2 {
				t.Fail()
			}
		})
	}
}

// The test replays a Delete that runs just before Trim offers the item.
func TestALateOfferBringsNothingBack(t *testing.T) {
	c := open[int](t, 1<<20)
	old := put(c, 1, 1, 100)
	c.Delete(1)
	c.current.Load().policy.offer(&old.header, old.cost)
	awaitPolicy(c)
	if item := c.Get(1); item != nil {
		t.Errorf("%d is back", item.Value)
	}
}

func TestALateEvictionKeepsTheNewerItem(t *testing.T) {
	c := open[int](t, 1<<20)
	old, newer := put(c, 1, 1, 100), put(c, 1, 2, 100)
	c.current.Load().policy.drop(&old.header)
	if c.Get(1) != newer {
		t.Error("the newer item is gone")
	}
	checkUsage(t, c)
}

// Each goroutine owns some IDs, so it knows the one item that each may hold.
func TestNoResurrectionUnderChurn(t *testing.T) {
	const owners, each = 4, 200
	c := open[int](t, 200<<10)
	var wg sync.WaitGroup
	for owner := range uint64(owners) {
		wg.Go(func() {
			rng := rand.New(rand.NewPCG(owner, 0))
			var latest [each]*Item[int]
			for step := range 10_000 {
				i := rng.Uint64N(each)
				id := owner*each + i
				if item := c.Get(id); item != nil && item != latest[i] {
					t.Errorf("step %d sees the item of step %d", step, item.Value)
					return
				}
				switch rng.IntN(4) {
				case 0:
					c.Delete(id)
					latest[i] = nil
				case 1, 2:
					latest[i] = put(c, id, step, rng.Int64N(2000))
				}
			}
		})
	}
	wg.Wait()
	checkUsage(t, c)
	if _, _, evictions := c.Usage(); evictions == 0 {
		t.Error("nothing was evicted, so ristretto was not under test")
	}
}

// concurrently calls each of uses in a loop, on its own goroutine, for as long as fn runs.
func concurrently(fn func(), uses ...func(id uint64)) {
	var started, stopped sync.WaitGroup
	stop := make(chan struct{})
	started.Add(len(uses))
	for _, use := range uses {
		stopped.Go(func() {
			started.Done()
			for id := uint64(0); ; id++ {
				select {
				case <-stop:
					return
				default:
					use(id % 500)
					runtime.Gosched()
				}
			}
		})
	}
	started.Wait()
	fn()
	close(stop)
	stopped.Wait()
}

func TestClearAndCloseDuringUse(t *testing.T) {
	for range 10 {
		c := New[int](100 << 10)
		fill := func() {
			for id := range uint64(500) {
				put(c, id, 0, 100)
			}
		}
		get := func(id uint64) { use(c, id) }
		concurrently(func() {
			fill()
			c.Clear()
			fill()
		}, get, c.Delete, func(id uint64) { put(c, id, 0, 100) })
		for id := range uint64(500) { // These items leave work for Trim.
			c.Put(id, new(Item[int]), 100, monotime.Now().Add(time.Hour))
		}
		concurrently(c.Close, get, c.Delete, func(uint64) { c.Trim() })
		if items, _, _ := c.Usage(); items != 0 {
			t.Fatalf("%d items after Close", items)
		}
	}
}

// The test replays a Close that runs just before Trim offers an item.
func TestAnOfferAfterCloseStartsNothing(t *testing.T) {
	c := New[int](1 << 20)
	g, item := c.current.Load(), put(c, 1, 1, 100)
	c.Close()
	g.policy.offer(&item.header, item.cost)
	if g.policy.ristretto.Load() != nil {
		t.Error("ristretto is running")
	}
}

func TestAHitAllocatesNothing(t *testing.T) {
	c := open[int](t, 1<<20)
	put(c, 1, 1, 1<<19) // The item overflows the window, so ristretto counts its uses.
	if n := testing.AllocsPerRun(10_000, func() { use(c, 1) }); n != 0 || c.Get(1) == nil {
		t.Errorf("%v allocations, item %v", n, c.Get(1))
	}
}

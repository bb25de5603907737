package l1

import (
	"cmp"
	"math/rand/v2"
	"testing"

	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/testenv/redistest"
)

func TestHotItemsOutlastAScan(t *testing.T) {
	if redistest.UnderRaceDetector() {
		t.Skip("ristretto gathers uses in a sync.Pool, which the race detector keeps emptying")
	}
	const hot = 100
	c := open[int](t, 1<<20)
	hits := 0
	reads := 0
	for i := range uint64(20_000) {
		put(c, hot+i, 0, 1000)
		if i%20 != 0 { // so a hot item is read again only after twice the budget has gone by
			continue
		}
		id := i / 20 % hot
		if c.Get(id) == nil {
			put(c, id, 0, 1000)
		} else if i >= 10_000 {
			hits++
		}
		if i >= 10_000 {
			reads++
		}
		for range 8 {
			use(c, id)
		}
		settle(c)
	}
	t.Logf("%d hits in %d reads", hits, reads)
	if hits < reads/2 {
		t.Fail()
	}
}

// hitShare returns how many of some reads hit, in percent. A miss is put.
func hitShare(c *Cache[int], reads int, next func() uint64) int {
	hits := 0
	for range reads {
		if id := uint64(keyid.OfInteger(next())); c.Get(id) != nil {
			use(c, id)
			hits++
		} else {
			put(c, id, 0, 750)
			settle(c)
		}
	}
	return 100 * hits / reads
}

func TestWindowGrowsForReadsOfRecentKeys(t *testing.T) {
	const items = 1000
	c := open[int](t, items*1000)
	rng := rand.New(rand.NewPCG(1, 1))
	reads := uint64(0)
	sliding := func() uint64 {
		reads++
		return reads/10 + rng.Uint64N(items/2)
	}
	hitShare(c, 40*items, sliding)
	if hits := hitShare(c, 10*items, sliding); hits < 75 {
		t.Errorf("%d%% of the reads hit", hits)
	}
	audit(t, c)
}

func TestWindowMovesForAnItemThatHasJustLeft(t *testing.T) {
	c := open[int](t, 1<<20)
	put(c, 1, 0, 400<<10)
	p := c.current.Load().policy
	for _, step := range []struct {
		by    exit
		later uint64 // items that have left so since
		want  int
	}{{refused, 0, 1}, {refused, 0, 1}, {evicted, 0, -1}, {removed, 0, 0}, {refused, p.traces.recent, 0}} {
		before := p.window.Load()
		p.traces.leave(7, step.by)
		p.traces.taken[step.by].Add(step.later)
		p.arrive(&slot{home: new(home), id: 7, cost: 100})
		if cmp.Compare(p.window.Load(), before) != step.want {
			t.Errorf("%+v: the window went from %d to %d", step, before, p.window.Load())
		}
	}
}

func TestAnItemIsReprievedForHalfItsUses(t *testing.T) {
	c := open[int](t, 1<<20)
	put(c, 1, 0, 400<<10)
	p := c.current.Load().policy
	for uses, left := range map[uint32]uint32{0: 0, 1: 0, 8: 4} {
		item := put(c, uint64(10+uses), 0, 100)
		item.uses.Store(uses)
		if reprieved := p.reprieve(&item.slot); reprieved != (uses > 0) || item.uses.Load() != left {
			t.Errorf("with %d uses: reprieved %t, and %d are left", uses, reprieved, item.uses.Load())
		}
	}
}

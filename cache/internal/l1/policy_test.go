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
		if i%20 != 0 { // A hot item is read again only after twice the budget has been put.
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
		awaitPolicy(c)
	}
	t.Logf("%d hits in %d reads", hits, reads)
	if hits < reads/2 {
		t.Fail()
	}
}

// hitShare reads the keys that next returns, puts each miss, and returns the percentage of hits.
func hitShare(c *Cache[int], reads int, next func() uint64) int {
	hits := 0
	for range reads {
		if id := uint64(keyid.OfInteger(next())); c.Get(id) != nil {
			use(c, id)
			hits++
		} else {
			put(c, id, 0, 750)
			awaitPolicy(c)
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
	checkUsage(t, c)
}

func TestWindowMovesForAnItemThatHasJustLeft(t *testing.T) {
	c := open[int](t, 1<<20)
	put(c, 1, 0, 400<<10)
	p := c.current.Load().policy
	for _, step := range []struct {
		reason exitReason
		later  uint64 // This many more items then leave for the same reason.
		want   int
	}{{rejected, 0, 1}, {rejected, 0, 1}, {evicted, 0, -1}, {removed, 0, 0}, {rejected, p.ghosts.recentExits, 0}} {
		before := p.windowTarget.Load()
		p.ghosts.add(7, step.reason)
		p.ghosts.exits[step.reason].Add(step.later)
		p.learnFromGhost(&header{owner: new(owner), id: 7, cost: 100})
		if cmp.Compare(p.windowTarget.Load(), before) != step.want {
			t.Errorf("%+v: the window went from %d to %d", step, before, p.windowTarget.Load())
		}
	}
}

func TestAnItemGetsASecondChanceForHalfItsUses(t *testing.T) {
	c := open[int](t, 1<<20)
	put(c, 1, 0, 400<<10)
	p := c.current.Load().policy
	for uses, left := range map[uint32]uint32{0: 0, 1: 0, 8: 4} {
		item := put(c, uint64(10+uses), 0, 100)
		item.uses.Store(uses)
		if offered := p.secondChance(&item.header); offered != (uses > 0) || item.uses.Load() != left {
			t.Errorf("with %d uses: offered again: %t, and %d are left", uses, offered, item.uses.Load())
		}
	}
}

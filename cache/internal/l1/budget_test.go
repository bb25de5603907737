package l1

import (
	"math/rand/v2"
	"sync"
	"testing"
)

func shared(t *testing.T, bytes int64) (*Cache[int], *Cache[int], *Cache[string]) {
	b := NewBudget(bytes)
	x := Within[int](b)
	y := Within[int](b)
	z := Within[string](b)
	for _, closeOne := range []func(){b.Close, z.Close, y.Close, x.Close} {
		t.Cleanup(closeOne)
	}
	return x, y, z
}

func bytesOf[T any](c *Cache[T]) int64 {
	_, bytes, _ := c.Usage()
	return bytes
}

// readRounds reads n items in each round, and returns the number of hits in the last round.
func readRounds(c *Cache[int], n uint64, rounds int) (hits uint64) {
	for range rounds {
		hits = 0
		for id := range n {
			use(c, id)
			if c.Get(id) != nil {
				hits++
			} else {
				put(c, id, 0, 700)
			}
		}
		awaitPolicy(c)
	}
	return hits
}

func TestABudgetGoesToTheCacheInUse(t *testing.T) {
	const budget, items = 2 << 20, 1500 // The items take 70% of the budget.
	first, second, idle := shared(t, budget)
	put(idle, 1, "", 100)
	for _, c := range []*Cache[int]{first, second, first} {
		if hits := readRounds(c, items, 40); hits < items*9/10 {
			t.Errorf("%d of %d reads hit", hits, items)
		}
		if sum := bytesOf(first) + bytesOf(second) + bytesOf(idle); sum > budget {
			t.Errorf("the caches hold %d bytes", sum)
		}
	}
}

func TestCloseFreesItsPartOfTheBudget(t *testing.T) {
	const items = 1500
	closed, other, _ := shared(t, 2<<20)
	readRounds(closed, items, 10)
	closed.Close()
	if hits := readRounds(other, items, 2); hits != items {
		t.Errorf("%d of %d reads hit", hits, items)
	}
}

func TestCachesOfOneBudgetKeepTheirOwnItems(t *testing.T) {
	x, y, _ := shared(t, 200<<10)
	var wg sync.WaitGroup
	for owner, c := range []*Cache[int]{x, y} {
		wg.Go(func() {
			rng := rand.New(rand.NewPCG(uint64(owner), 0))
			latest := make(map[uint64]*Item[int])
			for step := range 20_000 {
				id := rng.Uint64N(200)
				if item := c.Get(id); item != nil && item != latest[id] {
					t.Errorf("step %d sees the item of step %d", step, item.Value)
					return
				}
				use(c, id)
				switch {
				case step%3000 == 0:
					c.Clear()
					clear(latest)
				case step%5 == 0:
					c.Delete(id)
					delete(latest, id)
				default:
					latest[id] = put(c, id, step, rng.Int64N(2000))
				}
			}
		})
	}
	wg.Wait()
	checkUsage(t, x)
	checkUsage(t, y)
}

package local

import (
	"testing"

	"github.com/corral/corral/internal/redistest"
)

func TestHotItemsOutlastAScan(t *testing.T) {
	if redistest.UnderRaceDetector() {
		t.Skip("ristretto gathers uses in a sync.Pool, which the race detector keeps emptying")
	}
	const hot = 100
	c, hits, reads := open[int](t, 1<<20), 0, 0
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
	if t.Logf("%d hits in %d reads", hits, reads); hits < reads/2 {
		t.Fail()
	}
}

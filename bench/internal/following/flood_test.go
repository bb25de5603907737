package following

import (
	"testing"
	"time"

	"github.com/corral/corral/internal/testenv/redistest"
)

func TestGrowth(t *testing.T) {
	steady := make([]time.Duration, 30)
	rising := make([]time.Duration, 30)
	for i := range rising {
		steady[i] = time.Millisecond
		rising[i] = time.Duration(i) * floodGap / 100
	}
	steady[29] = time.Second
	redistest.Equal(t, "with one spike", growth(steady), 0)
	redistest.Equal(t, "of a follower that is 1% too slow", growth(rising), 10)
}

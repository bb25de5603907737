package measure

import (
	"testing"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/redistest"
)

func TestTheLoadLimitIsEmittedAsAFraction(t *testing.T) {
	values := make(map[string]float64)
	emit := func(m *Metric, value float64, _ ...string) { values[m.Name] = value }
	emitStats(emit, cacheStatMetrics, cache.Stats{LoadLimit: 0.25}, "users")
	redistest.Equal(t, "limit", values["corral.cache.load.limit"], 0.25)
}

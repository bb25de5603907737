package measure

import (
	"time"

	"github.com/corral/corral/bench/internal/db"
	"github.com/corral/corral/bench/internal/report"
)

// Timeline returns a line of the stampede chart: the database's log of a herd whose
// last caller had its answer after elapsed.
func Timeline(name string, queries []db.Query, elapsed time.Duration) report.Series {
	series := report.Series{Name: name, End: In(elapsed, time.Millisecond)}
	for _, q := range queries {
		series.Queries = append(series.Queries, In(q.At, time.Millisecond))
	}
	return series
}

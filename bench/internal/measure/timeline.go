package measure

import (
	"time"

	"github.com/corral/corral/bench/internal/db"
	"github.com/corral/corral/bench/internal/report"
)

// Timeline converts the database's log of a herd to a line of the stampede chart. The herd's last
// caller had its result after elapsed.
func Timeline(name string, queries []db.Query, elapsed time.Duration) report.Series {
	series := report.Series{Name: name, End: In(elapsed, time.Millisecond)}
	for _, q := range queries {
		series.Queries = append(series.Queries, In(q.At, time.Millisecond))
	}
	return series
}

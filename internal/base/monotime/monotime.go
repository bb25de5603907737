// Package monotime is the clock that freshness is judged by. It is monotonic, and
// cheaper to read and to store than a time.Time.
package monotime

import (
	"math"
	"time"
)

// A Time is an instant in this process.
type Time int64

// Never is before every Time, and Forever after. Both leave room to add any sensible duration.
const (
	Never   Time = math.MinInt64 / 2
	Forever Time = math.MaxInt64 / 2
)

// Longest is what longer durations are cut to, so that their sums fit a Time.
const Longest = 50 * 365 * 24 * time.Hour

var (
	origin = time.Now()
	// The clock of a testing/synctest bubble starts in 2000, before origin. Counting
	// from before that keeps the zero Time in the past there too.
	atOrigin = max(origin.Sub(time.Date(1999, 1, 1, 0, 0, 0, 0, time.UTC)), time.Hour)
)

// Now returns the current Time, which is positive.
func Now() Time { return Time(atOrigin + time.Since(origin)) }

// Add returns t+d.
func (t Time) Add(d time.Duration) Time { return t + Time(d) }

// Sub returns t-u.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t - u) }

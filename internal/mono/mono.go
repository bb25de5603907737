// Package mono is the clock that freshness is judged by. It is monotonic, and
// cheaper to read and to store than a time.Time.
package mono

import (
	"math"
	"time"
)

// A Time is an instant in this process.
type Time int64

// Never is before every Time, with room to add any sensible duration.
const Never Time = math.MinInt64 / 2

// Longest is what longer durations are cut to, so that their sums fit a Time.
const Longest = 50 * 365 * 24 * time.Hour

var origin = time.Now()

// Now returns the current Time.
func Now() Time { return Time(time.Since(origin)) }

// Add returns t+d.
func (t Time) Add(d time.Duration) Time { return t + Time(d) }

// Sub returns t-u.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t - u) }

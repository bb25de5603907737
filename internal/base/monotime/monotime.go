// Package monotime is the clock by which the library measures freshness, leases and timeouts. It is
// monotonic, and its Time is cheaper to read and to store than a time.Time.
package monotime

import (
	"math"
	"sync/atomic"
	"time"
)

// A Time is an instant in this process.
type Time int64

// Never is before every real Time, and Forever is after. Adding Longest to either cannot overflow.
const (
	Never   Time = math.MinInt64 / 2
	Forever Time = math.MaxInt64 / 2
)

// Longest is the cap on durations that users give, so that a sum of a few still fits a Time.
const Longest = 50 * 365 * 24 * time.Hour

var (
	origin = time.Now()
	// atOrigin is the Time at origin. The clock of a testing/synctest bubble starts in 2000, so
	// counting from 1999 keeps the zero Time in the past there too.
	atOrigin = max(origin.Sub(time.Date(1999, 1, 1, 0, 0, 0, 0, time.UTC)), time.Hour)
)

// Now returns the current Time, which is positive.
func Now() Time { return Time(atOrigin + time.Since(origin)) }

// Add returns t+d.
func (t Time) Add(d time.Duration) Time { return t + Time(d) }

// Sub returns t-u.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t - u) }

// An Atomic is a Time that is safe for concurrent use.
type Atomic struct{ v atomic.Int64 }

// Load returns the Time.
func (a *Atomic) Load() Time { return Time(a.v.Load()) }

// Store sets the Time.
func (a *Atomic) Store(t Time) { a.v.Store(int64(t)) }

// CompareAndSwap sets the Time to t if it is old, and reports whether it did.
func (a *Atomic) CompareAndSwap(old, t Time) bool { return a.v.CompareAndSwap(int64(old), int64(t)) }

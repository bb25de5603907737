package adaptive

import (
	"time"

	"github.com/corral/corral/internal/base/monotime"
)

const (
	climbInterval = 100 * time.Millisecond

	// These are ratios to the peak. A rise of more than minJump means that the database itself has
	// changed, since a queue grows gradually.
	minRise = 1.12
	minFall = 0.85
	minJump = 4
)

// A climb counts how many times in a row the load time has risen to a new peak. It goes by the
// fastest load of each interval. Behind a queue even that one keeps getting slower, whereas a
// database whose times merely vary seldom reaches several new peaks in a row.
type climb struct {
	rises int
	peak  time.Duration

	fastest       time.Duration // fastest is the best time of this interval so far, or 0.
	intervalBegan monotime.Time
}

// add records a load's time. While the database is healthy, the peak follows the load time down.
// Otherwise it stays, so that a database that is always slow soon stops reaching new peaks.
func (c *climb) add(now monotime.Time, took time.Duration, healthy bool) {
	if c.fastest == 0 || took < c.fastest {
		c.fastest = took
	}
	if now.Sub(c.intervalBegan) < climbInterval {
		return
	}
	latest := c.fastest
	c.fastest = 0
	c.intervalBegan = now

	switch ratio := float64(latest) / float64(max(c.peak, 1)); {
	case ratio > minJump:
		c.peak = latest
		c.rises = 0
	case ratio >= minRise:
		c.peak = latest
		c.rises++
	case ratio < minFall:
		c.rises = 0
		if healthy {
			c.peak = latest
		}
	}
}

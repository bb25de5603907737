package binlog

import (
	"testing"
	"time"
)

func TestPacerAllowsABurstAndThenSpacesStatements(t *testing.T) {
	var p pacer
	now := time.Now()
	for range 2 {
		for range statusBurst {
			equal(t, "the wait within a burst", p.reserve(now), 0)
		}
		equal(t, "the wait after it", p.reserve(now), statusInterval)
		equal(t, "the next wait", p.reserve(now), 2*statusInterval)
		now = now.Add(time.Hour)
	}
}

package follow

import (
	"testing"
	"time"
)

// SetLimits changes the time limits of the Followers that a test starts. The test must not be
// parallel.
func SetLimits(t *testing.T, call, stall time.Duration) {
	oldCall, oldStall := callLimit, stallLimit
	callLimit, stallLimit = call, stall
	t.Cleanup(func() { callLimit, stallLimit = oldCall, oldStall })
}

// The limits, for tests outside the package.
const (
	MaxAbandoned   = maxAbandoned
	LongestBackoff = longestBackoff
)

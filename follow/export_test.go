package follow

import (
	"testing"
	"time"
)

// SetTimeouts changes the timeouts of the Followers that a test starts. The test must not be
// parallel.
func SetTimeouts(t *testing.T, rule, stall time.Duration) {
	oldRule, oldStall := ruleTimeout, stallTimeout
	ruleTimeout, stallTimeout = rule, stall
	t.Cleanup(func() { ruleTimeout, stallTimeout = oldRule, oldStall })
}

// These limits are exported for tests outside the package.
const (
	MaxAbandoned   = maxAbandoned
	MaxRuleBackoff = maxRuleBackoff
)

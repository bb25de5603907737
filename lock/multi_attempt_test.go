package lock

import (
	"testing"

	. "github.com/corral/corral/internal/testenv/redistest"
)

func TestMultiDoublesItsTimeoutAndReturnsToNameOrder(t *testing.T) {
	second := attempt{lockTimeout: firstLockTimeout}.next(2)
	Equal(t, "after a long wait", second, attempt{first: 2, lockTimeout: 2 * firstLockTimeout})
	Equal(t, "after an earlier lock was taken", second.next(1), attempt{lockTimeout: 2 * firstLockTimeout})
}

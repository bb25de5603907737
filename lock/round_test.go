package lock

import (
	"testing"

	. "github.com/corral/corral/internal/testenv/redistest"
)

func TestMultiGrowsPatientAndReturnsToNameOrder(t *testing.T) {
	second := round{patience: firstPatience}.after(2)
	Equal(t, "after a long wait", second, round{first: 2, patience: 2 * firstPatience})
	Equal(t, "after an earlier member was taken", second.after(1), round{patience: 2 * firstPatience})
}

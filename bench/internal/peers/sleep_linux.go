package peers

import (
	"syscall"
	"time"
)

// sleepUntil leaves Go's timers aside: on Linux they round an idle process's sleep up to a millisecond.
func sleepUntil(due time.Time) {
	for left := time.Until(due); left > 0; left = time.Until(due) {
		span := syscall.NsecToTimespec(left.Nanoseconds())
		_ = syscall.Nanosleep(&span, nil)
	}
}

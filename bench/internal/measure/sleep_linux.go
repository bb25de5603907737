package measure

import (
	"syscall"
	"time"
)

// SleepUntil returns at due. It avoids Go's timers, which on Linux round an idle process's sleep up
// to a millisecond.
func SleepUntil(due time.Time) {
	for left := time.Until(due); left > 0; left = time.Until(due) {
		span := syscall.NsecToTimespec(left.Nanoseconds())
		_ = syscall.Nanosleep(&span, nil)
	}
}

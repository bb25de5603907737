//go:build !linux

package measure

import "time"

// SleepUntil returns at due.
func SleepUntil(due time.Time) { time.Sleep(time.Until(due)) }

//go:build !linux

package peers

import "time"

func sleepUntil(due time.Time) { time.Sleep(time.Until(due)) }

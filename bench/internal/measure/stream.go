package measure

import (
	"sync"
	"time"
)

// Stream makes n calls, one every interval from start on, and returns when all have
// finished. Each has its own goroutine: were a slow call to hold up the next, the
// calls that would have been slow too would go unmeasured.
func Stream(n int, start time.Time, interval time.Duration, call func(i int)) {
	var finished sync.WaitGroup
	for i := range n {
		time.Sleep(time.Until(start.Add(time.Duration(i) * interval)))
		finished.Go(func() { call(i) })
	}
	finished.Wait()
}

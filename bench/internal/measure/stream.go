package measure

import (
	"sync"
	"time"
)

// Stream makes n calls, one every interval from start on, and returns when all have finished. Each
// call has its own goroutine. If a slow call delayed the next ones, calls that would also have been
// slow would go unmeasured.
func Stream(n int, start time.Time, interval time.Duration, call func(i int)) {
	var finished sync.WaitGroup
	for i := range n {
		time.Sleep(time.Until(start.Add(time.Duration(i) * interval)))
		finished.Go(func() { call(i) })
	}
	finished.Wait()
}

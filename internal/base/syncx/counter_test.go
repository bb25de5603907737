package syncx

import (
	"sync"
	"testing"
)

func TestEveryIncrementCounts(t *testing.T) {
	c := NewCounter()
	var all sync.WaitGroup
	for range 100 {
		all.Go(func() {
			for range 100 {
				c.Inc()
			}
		})
	}
	all.Wait()
	if got := c.Value(); got != 100*100 {
		t.Errorf("got %d", got)
	}
}

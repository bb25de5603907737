package cache

import "sync/atomic"

const (
	maxQueuedLoads    = 100_000
	maxRefreshes      = 32 // at once, where MaxLoads is no limit
	loadsPerRefresher = 4  // refreshes get a quarter of MaxLoads at most
)

// slots bound the loads of one cache. Each is a place in a channel, so they are
// handed out in order, and a try fails while anybody is queued.
type slots struct {
	loads     chan struct{} // nil: no limit
	refreshes chan struct{}
	queued    atomic.Int64
}

func (s *slots) init(maxLoads int) {
	refreshes := maxRefreshes
	if maxLoads > 0 {
		s.loads = make(chan struct{}, maxLoads)
		refreshes = max(1, maxLoads/loadsPerRefresher)
	}
	s.refreshes = make(chan struct{}, refreshes)
}

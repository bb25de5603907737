package safecall

import (
	"errors"
	"sync/atomic"
	"time"
)

const (
	// maxWait is how long work waits for a hook or a logger. Without a limit, a hook that blocks
	// would hold a load lock for ever, and a hook that calls Close would wait for itself.
	maxWait = time.Second
	// maxOverdue is how many calls of one Waiter may be running past maxWait. At this limit
	// the Waiter starts no more calls.
	maxOverdue = 1024
)

// ErrOverdue is the error of a function that a Waiter has given up on.
var ErrOverdue = errors.New("corral: the function has not returned after " + maxWait.String())

// A Waiter calls users' functions that the work can do without. The zero value is ready, and safe
// for concurrent use.
type Waiter struct{ overdue atomic.Int32 }

// Call runs fn on a new goroutine, where it may panic, call runtime.Goexit or block, and waits up
// to maxWait. It returns nil only if fn has returned normally.
func (w *Waiter) Call(fn func()) error {
	if w.overdue.Load() >= maxOverdue {
		return ErrOverdue
	}
	outcome := make(chan error, 1)
	go func() {
		err := ErrGoexit
		defer func() { outcome <- err }()
		defer Recover(&err)
		fn()
		err = nil
	}()

	timer := time.NewTimer(maxWait)
	defer timer.Stop()
	select {
	case err := <-outcome:
		return err
	case <-timer.C:
	}

	w.overdue.Add(1)
	go func() {
		<-outcome
		w.overdue.Add(-1)
	}()
	return ErrOverdue
}

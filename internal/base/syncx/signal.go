// Package syncx adds to package sync what the library needs to coordinate its goroutines. A Group
// (group.go) starts and stops them, signals over channels of struct{} (signal.go) wake them, and a
// Counter (counter.go) lets them count without contention.
package syncx

import (
	"context"
	"time"

	"github.com/corral/corral/internal/base/monotime"
)

// TrySend signals on c unless that would block, and reports whether it did.
func TrySend(c chan<- struct{}) bool {
	select {
	case c <- struct{}{}:
		return true
	default:
		return false
	}
}

// Closed reports whether c, on which nothing is ever sent, has been closed.
func Closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// A Broadcast is a signal that wakes all its waiters, and can be fired again. Its zero value is
// ready to use. It is not safe for concurrent use, so its owner must guard it with a mutex.
type Broadcast struct{ next chan struct{} }

// Next returns the channel that the next Fire closes.
func (b *Broadcast) Next() <-chan struct{} {
	if b.next == nil {
		b.next = make(chan struct{})
	}
	return b.next
}

// Fire wakes every goroutine that waits on a channel from Next.
func (b *Broadcast) Fire() {
	if b.next != nil {
		close(b.next)
		b.next = nil
	}
}

// Await waits until c is closed, ctx ends or the deadline passes, and reports whether c is closed.
// With a nil c it is a sleep that ctx can interrupt.
func Await(ctx context.Context, c <-chan struct{}, deadline monotime.Time) bool {
	var timer <-chan time.Time
	if deadline < monotime.Forever {
		timer = time.After(deadline.Sub(monotime.Now()))
	}
	select {
	case <-c:
		return true
	case <-ctx.Done():
	case <-timer:
	}
	return Closed(c)
}

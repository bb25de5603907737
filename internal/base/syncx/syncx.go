// Package syncx has the few ways in which goroutines here wake each other.
package syncx

import (
	"context"
	"time"

	"github.com/corral/corral/internal/base/monotime"
)

// TrySend sends on c unless that would block, and reports whether it did.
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

// A Broadcast wakes everybody who waits for it. Its owner's mutex guards it, and its
// zero value is ready to use.
type Broadcast struct{ next chan struct{} }

// Next returns the channel that the next Fire closes.
func (b *Broadcast) Next() <-chan struct{} {
	if b.next == nil {
		b.next = make(chan struct{})
	}
	return b.next
}

// Fire wakes those who wait.
func (b *Broadcast) Fire() {
	if b.next != nil {
		close(b.next)
		b.next = nil
	}
}

// Await reports whether c was closed before ctx ended, and before until.
func Await(ctx context.Context, c <-chan struct{}, until monotime.Time) bool {
	var timer <-chan time.Time
	if until < monotime.Forever {
		timer = time.After(until.Sub(monotime.Now()))
	}
	select {
	case <-c:
		return true
	case <-ctx.Done():
	case <-timer:
	}
	return Closed(c)
}

// Package safecall calls users' code so that a panic, a runtime.Goexit or a hang in it does not
// spread to other callers. Run and Recover are for code whose result is needed, such
// as a loader. Waiter and Logger are for code that the work can do without, such as a hook.
package safecall

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync/atomic"
	"time"
)

// ErrGoexit is the error of a function that ended its goroutine.
var ErrGoexit = errors.New("corral: the function called runtime.Goexit")

// Recover turns a panic into *err. It also replaces an error whose own methods panic, such as a
// join that has a nil pointer in it, so that code further on can inspect *err freely. It must be
// deferred directly.
func Recover(err *error) {
	if p := recover(); p != nil {
		*err = fmt.Errorf("corral: panic: %v\n\n%s", p, debug.Stack())
	} else if *err != nil {
		replaceIfFaulty(err)
	}
}

// An unmatchedError matches no other error, so a search for it visits every part of one.
type unmatchedError struct{}

func (unmatchedError) Error() string { return "corral: an error that matches no other" }

// replaceIfFaulty calls the methods of *err that later code may call, and replaces it if one
// panics.
func replaceIfFaulty(err *error) {
	suspect := *err
	*err = ErrGoexit // This error remains if a method calls runtime.Goexit.
	defer func() {
		if p := recover(); p != nil {
			*err = fmt.Errorf("corral: panic in a method of an error of type %T: %v\n\n%s", suspect, p, debug.Stack())
		}
	}()
	_ = errors.Is(suspect, unmatchedError{})
	_, _ = errors.AsType[unmatchedError](suspect)
	_ = suspect.Error()
	*err = suspect
}

// Run calls fn on a new goroutine, and turns a panic or a Goexit in fn into an error. If ctx ends
// first, Run returns its cause without waiting for fn.
func Run[T any](ctx context.Context, fn func(context.Context) (T, error)) (T, error) {
	var value, zero T
	err := ErrGoexit // This error remains if fn neither returns nor panics.
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer Recover(&err)
		value, err = fn(ctx)
		if err != nil && ctx.Err() != nil && errors.Is(err, ctx.Err()) {
			value, err = zero, context.Cause(ctx)
		}
	}()
	select {
	case <-done:
		return value, err
	case <-ctx.Done():
		return zero, context.Cause(ctx)
	}
}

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

	select {
	case err := <-outcome:
		return err
	case <-time.After(maxWait):
	}

	w.overdue.Add(1)
	go func() {
		<-outcome
		w.overdue.Add(-1)
	}()
	return ErrOverdue
}

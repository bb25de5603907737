// Package safecall keeps a fault in users' code from spreading to other callers.
package safecall

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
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
	*err = ErrGoexit // It stays if a method ends the goroutine.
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

// Run calls fn on a goroutine of its own. A panic or Goexit in fn is an error, and
// so is the end of ctx, after which Run no longer waits for fn.
func Run[T any](ctx context.Context, fn func(context.Context) (T, error)) (T, error) {
	var value, zero T
	err, done := ErrGoexit, make(chan struct{})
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

// Package contain keeps a fault in users' code from spreading to other callers.
package contain

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
)

// ErrGoexit is the error of a function that ended its goroutine.
var ErrGoexit = errors.New("corral: the function called runtime.Goexit")

// Recover turns a panic into *err. It must be deferred directly.
func Recover(err *error) {
	if p := recover(); p != nil {
		*err = fmt.Errorf("corral: panic: %v\n\n%s", p, debug.Stack())
	}
}

// Go calls fn on a goroutine of its own. The channel gets nil if fn returns, and an error if it
// panics or calls runtime.Goexit.
func Go(fn func()) <-chan error {
	outcome := make(chan error, 1)
	go func() {
		err := ErrGoexit
		defer func() { outcome <- err }()
		defer Recover(&err)
		fn()
		err = nil
	}()
	return outcome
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
	}()
	select {
	case <-done:
		if err != nil && ctx.Err() != nil && errors.Is(err, ctx.Err()) {
			return zero, context.Cause(ctx)
		}
		return value, err
	case <-ctx.Done():
		return zero, context.Cause(ctx)
	}
}

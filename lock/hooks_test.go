package lock_test

import (
	"context"
	"testing"
	"time"

	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/lock"
)

func TestAHooksContextCannotLiftTheDeadline(t *testing.T) {
	s := newSubject(t, Start(t), "reentrant")
	take(t, s.mutex())
	n, m := s.node(lock.Options{})
	n.AddHooks(lock.Hooks{OnWait: func(context.Context, lock.Info) (context.Context, func(error)) {
		return context.Background(), nil
	}})
	short, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
	defer cancel()
	is(t, Receive(t, m.LockAsync(short)).Err, context.DeadlineExceeded)
}

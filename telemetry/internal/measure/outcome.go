package measure

import (
	"context"
	"errors"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/redisx"
	"github.com/corral/corral/lock"
)

// These two outcomes are not failures.
const (
	OK          = "ok"
	NotAcquired = "not_acquired"
)

// otherError is the outcome of an error that matches none of outcomes.
const otherError = "error"

// outcomes names the known errors. If an error matches several, the first applies.
var outcomes = []struct {
	match error
	name  string
}{
	{lock.ErrClosed, "closed"},
	{cache.ErrClosed, "closed"},
	{redisx.ErrTimeout, "timeout"},
	{lock.ErrUnavailable, "unavailable"},
	{cache.ErrUnavailable, "unavailable"},
	{lock.ErrNotAcquired, NotAcquired},
	{lock.ErrLost, "lost"},
	{lock.ErrNotHeld, "lost"},
	{context.DeadlineExceeded, "timeout"},
}

// Outcome returns the value of OutcomeLabel for err. An error's own text may hold a key, a lock's
// name or a secret, so it is never exported.
func Outcome(err error) string {
	if err == nil {
		return OK
	}
	for _, o := range outcomes {
		if errors.Is(err, o.match) {
			return o.name
		}
	}
	return otherError
}

// allOutcomes returns every value that Outcome can return, some more than once.
func allOutcomes() []string {
	all := []string{OK, otherError}
	for _, o := range outcomes {
		all = append(all, o.name)
	}
	return all
}

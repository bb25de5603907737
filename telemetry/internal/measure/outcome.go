package measure

import (
	"context"
	"errors"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/redisx"
	"github.com/corral/corral/lock"
)

// The outcomes that are no failure.
const (
	OK          = "ok"
	NotAcquired = "not_acquired"
)

// otherError is the outcome of an error that has no word of its own.
const otherError = "error"

// An error may match several of these. The first counts.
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

// Outcome returns one of a few words for err. An error's own text may hold a key,
// a lock's name or a secret, so it is never exported.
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

// allOutcomes returns every word that Outcome can return, some more than once.
func allOutcomes() []string {
	all := []string{OK, otherError}
	for _, o := range outcomes {
		all = append(all, o.name)
	}
	return all
}

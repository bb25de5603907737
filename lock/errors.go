package lock

import (
	"errors"
	"fmt"
	"strings"

	"github.com/corral/corral/internal/redisx"
)

var (
	// ErrNotAcquired means that somebody else has the lock.
	ErrNotAcquired = errors.New("corral/lock: not acquired")
	// ErrNotHeld is returned by Unlock of a lease that has already ended.
	ErrNotHeld = errors.New("corral/lock: not held")
	// ErrLost is the cause of a lease's context that ended before Unlock: the lease
	// ran out, could not be renewed, or was taken away.
	ErrLost = errors.New("corral/lock: the lease was lost")
	// ErrUnavailable means that Redis did not answer, or that no replica
	// acknowledged a grant.
	ErrUnavailable = errors.New("corral/lock: Redis is unavailable")
	// ErrClosed is returned by calls on a closed Client, and is the cause that its
	// leases end with.
	ErrClosed = errors.New("corral/lock: the client is closed")

	errUnreplicated = errors.New("no replica acknowledged the grant")
	errLateGrant    = errors.New("the lease had run out when its grant arrived")
	errWrongType    = errors.New("corral/lock: the key has the wrong type for this kind of lock")
)

// explain turns a Redis error into this package's. The cause stays text: a
// socket's timeout must not pass for the end of the caller's context.
func explain(name string, err error) error {
	switch {
	case errors.Is(err, redisx.ErrClosed):
		return ErrClosed
	case redisx.IsTransient(err):
		return fmt.Errorf("%w: %s", ErrUnavailable, err.Error())
	case strings.Contains(err.Error(), "WRONGTYPE"):
		return fmt.Errorf("%w: %q holds something else (WRONGTYPE)", errWrongType, name)
	}
	return fmt.Errorf("corral/lock: Redis refused lock %q: %w", name, err)
}

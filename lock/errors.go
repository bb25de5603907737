package lock

import (
	"errors"
	"fmt"
	"strings"

	"github.com/corral/corral/internal/redisx"
)

var (
	// ErrNotAcquired means that somebody else holds the lock.
	ErrNotAcquired = errors.New("corral/lock: not acquired")
	// ErrNotHeld is returned by Unlock if the lease has already ended.
	ErrNotHeld = errors.New("corral/lock: not held")
	// ErrLost is the cause of a lease's context that ended before Unlock. The lease ran out, could
	// not be renewed, or was taken away.
	ErrLost = errors.New("corral/lock: the lease was lost")
	// ErrUnavailable means that Redis did not answer, or that no replica acknowledged the lock.
	ErrUnavailable = errors.New("corral/lock: Redis is unavailable")
	// ErrClosed is returned by calls on a closed Client. It is also the cause with which Close ends
	// the contexts of the Client's leases.
	ErrClosed = errors.New("corral/lock: the client is closed")

	errUnreplicated = errors.New("no replica acknowledged the lock")
	errLateReply    = errors.New("the lease had run out when Redis's reply arrived")
	errWrongType    = errors.New("corral/lock: the key has the wrong type for this kind of lock")
)

// lockError converts a Redis error into one of this package's. A transient error is included only
// as text, so that a socket's timeout cannot be mistaken for the end of the caller's context.
func lockError(name string, err error) error {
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

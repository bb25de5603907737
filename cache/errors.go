package cache

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/corral/corral/internal/base/safecall"
	"github.com/corral/corral/internal/redisx"
	"github.com/corral/corral/loader"
)

var (
	// ErrNotFound matches the error of a key that its loader reported absent.
	ErrNotFound = loader.ErrNotFound
	// ErrUnavailable matches the error of a call that needed Redis and did not get its reply. A
	// write that returns it may or may not have taken effect.
	ErrUnavailable = errors.New("corral/cache: Redis is unavailable")
	// ErrClosed is returned by calls on a closed Client or Cache.
	ErrClosed = errors.New("corral/cache: the cache or its client is closed")
	// ErrOverloaded is returned when a load is shed: refused, or cancelled while it ran. Either
	// misses keep coming faster than they can be loaded, or the load would have too little time.
	ErrOverloaded = errors.New("corral/cache: too many loads are queued")
	// ErrLoadFailed is returned to a caller that has waited while two loads of its key failed on
	// other instances. The loaders' own errors go only to the callers on those instances.
	ErrLoadFailed = errors.New("corral/cache: the load failed twice on other instances")

	errLoadTimeout  = fmt.Errorf("corral/cache: the load outlasted LoadTimeout: %w", context.DeadlineExceeded)
	errLoadShed     = fmt.Errorf("%w, so this load was cancelled", ErrOverloaded)
	errLoadUnwanted = fmt.Errorf("%w once its callers had left", errLoadShed)
	errCycle        = errors.New("corral/cache: a cycle of loaders, in which one waits for a key that it is itself loading")
	errAbandoned    = errors.New("the load was abandoned") // A caller that gets this tries again.
	errDecoderExit  = fmt.Errorf("corral/cache: decoding an entry: %w", safecall.ErrGoexit)
	errNilLoader    = errors.New("corral/cache: the loader is nil")
)

// unavailable wraps a Redis error in ErrUnavailable. It keeps the cause as text only, so that a
// socket's timeout does not match context.DeadlineExceeded and pass for the caller's own.
func unavailable(cause error) error {
	if errors.Is(cause, redisx.ErrClosed) {
		return ErrClosed
	}
	return fmt.Errorf("%w: %s", ErrUnavailable, cause.Error())
}

// joinErrors is errors.Join, but it returns a lone error as it is, for callers that use ==.
func joinErrors(a, b error) error {
	if a == nil || b == nil {
		return cmp.Or(a, b)
	}
	return errors.Join(a, b)
}

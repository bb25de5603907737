package diff

import (
	"reflect"
	"runtime"
	"sync"
)

// A type's marshaler takes its lock, so other goroutines may be changing it meanwhile, and
// reading a map then would end the process.

// tryLock locks a field for reading. It does not wait: the cache's own caller may hold the lock.
func tryLock(field reflect.Value) (unlock func(), ok bool) {
	if field.Kind() != reflect.Pointer {
		field = field.Addr()
	} else if field.IsNil() {
		return func() {}, true
	}
	var try func() bool
	switch mu := field.Interface().(type) {
	case *sync.Mutex:
		try, unlock = mu.TryLock, mu.Unlock
	case *sync.RWMutex:
		try, unlock = mu.TryRLock, mu.RUnlock
	}
	const tries = 100
	for range tries {
		if try() {
			return unlock, true
		}
		runtime.Gosched()
	}
	return nil, false
}

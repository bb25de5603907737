package typeinfo

import (
	"reflect"
	"runtime"
	"sync"
)

// IsLock reports whether t is a mutex, or a pointer to one.
func IsLock(t reflect.Type) bool {
	if t.Kind() == reflect.Pointer && t.Name() == "" {
		t = t.Elem()
	}
	return t == reflect.TypeFor[sync.Mutex]() || t == reflect.TypeFor[sync.RWMutex]()
}

// HasLock reports whether t is a struct with a mutex in its fields, or in those of a nested struct.
func HasLock(t reflect.Type) bool {
	return t.Kind() == reflect.Struct &&
		anyField(t, func(field reflect.StructField) bool { return IsLock(field.Type) || HasLock(field.Type) })
}

// MutexIn returns a pointer to the mutex in an addressable field whose type satisfies IsLock. It
// returns nil if the field is a nil pointer.
func MutexIn(field reflect.Value) any {
	field = Accessible(field)
	switch {
	case field.Kind() != reflect.Pointer:
		return field.Addr().Interface()
	case field.IsNil():
		return nil
	}
	return field.Interface()
}

// TryLock locks a result of MutexIn for reading. Other goroutines may change a struct that has a
// mutex, and reading a map during a write ends the process. TryLock retries briefly but never
// blocks, because the cache's own caller may hold the mutex.
func TryLock(mutex any) (unlock func(), ok bool) {
	var try func() bool
	switch mu := mutex.(type) {
	case *sync.Mutex:
		try, unlock = mu.TryLock, mu.Unlock
	case *sync.RWMutex:
		try, unlock = mu.TryRLock, mu.RUnlock
	default:
		return func() {}, true
	}

	const attempts = 100
	for range attempts {
		if try() {
			return unlock, true
		}
		runtime.Gosched()
	}
	return nil, false
}

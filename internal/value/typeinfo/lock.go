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

// HasLock reports whether t is a struct with a lock among its fields, or among theirs.
func HasLock(t reflect.Type) bool {
	for i := 0; t.Kind() == reflect.Struct && i < t.NumField(); i++ {
		if field := t.Field(i).Type; IsLock(field) || HasLock(field) {
			return true
		}
	}
	return false
}

// MutexIn returns a pointer to the mutex that an addressable field is, or points to.
func MutexIn(field reflect.Value) any {
	field = Opened(field)
	switch {
	case field.Kind() != reflect.Pointer:
		return field.Addr().Interface()
	case field.IsNil():
		return nil
	}
	return field.Interface()
}

// TryLock takes a mutex from MutexIn for reading. A struct that has one may be changed by other
// goroutines while Corral reads it, and reading a map then would end the process. TryLock does
// not wait, because the cache's own caller may hold the mutex.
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
	const tries = 100
	for range tries {
		if try() {
			return unlock, true
		}
		runtime.Gosched()
	}
	return nil, false
}

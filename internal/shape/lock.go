package shape

import (
	"reflect"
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

// Package typeinfo answers questions about the types of cached values, by reflection. The codecs,
// deepcopy and diff ask it, so that they agree on what a value consists of. Read encoding.go first:
// it decides how the Msgpack codec writes each type.
//
// "The library" is github.com/vmihailenco/msgpack. A handle is a func, a mutex, a connection or the
// like, which is not part of a value's data. A shared object may be either a handle or data.
// handle.go recognizes both, and also locks the mutexes in a value.
package typeinfo

import (
	"fmt"
	"reflect"
	"strings"
	"sync"
	"unsafe"
)

// A Memo remembers one result for each key, which is usually a type. It never evicts. The zero
// value is ready to use, and is safe for concurrent use.
type Memo[K comparable, V any] struct{ results sync.Map }

// Get returns the result for key, and calls compute if there is none yet. No lock is held during
// compute, so it may call Get for other keys. If two calls race, both return the first result.
func (m *Memo[K, V]) Get(key K, compute func(K) V) V {
	result, ok := m.results.Load(key)
	if !ok {
		result, _ = m.results.LoadOrStore(key, compute(key))
	}
	return result.(V)
}

// A PathError is an error about one part of a value. Its path omits indexes and map keys, which
// could be users' data.
type PathError struct {
	Path string // An example is ".Orders[].Total".
	Err  error
}

func (e *PathError) Error() string { return e.Path + ": " + e.Err.Error() }
func (e *PathError) Unwrap() error { return e.Err }

// PrefixPath returns err as a *PathError whose path starts with step, or nil if err is nil.
func PrefixPath(step string, err error) error {
	if err == nil {
		return nil
	}
	return prefixPath(step, err) // The separate function keeps the nil check inlinable.
}

func prefixPath(step string, err error) error {
	const maxPath = 300 // The path through a long linked list must stay readable.

	inner, ok := err.(*PathError) //nolint:errorlint // A PathError that a marshaler has wrapped is about another value.
	if !ok {
		return &PathError{step, err}
	}
	path := step + inner.Path
	if len(path) > maxPath {
		path = strings.ToValidUTF8(path[:maxPath], "") + "…"
	}
	return &PathError{path, inner.Err}
}

// CodecName returns a codec's name: the result of its String method, or else the name of its type.
func CodecName(codec any) string {
	if s, ok := codec.(fmt.Stringer); ok {
		return s.String()
	}
	return fmt.Sprintf("%T", codec)
}

// Addressable returns v if it is addressable, and otherwise an addressable copy.
func Addressable(v reflect.Value) reflect.Value {
	if v.CanAddr() {
		return v
	}
	copied := reflect.New(v.Type()).Elem()
	copied.Set(v)
	return copied
}

// Accessible returns a field of an addressable struct as a Value that can be read and set, even if
// the field is unexported.
func Accessible(field reflect.Value) reflect.Value {
	if field.CanInterface() {
		return field
	}
	return reflect.NewAt(field.Type(), unsafe.Pointer(field.UnsafeAddr())).Elem()
}

// Reaches reports whether match is true of t, or of any type that t's fields, elements and pointers
// lead to. It does not look at map keys or inside interfaces.
func Reaches(t reflect.Type, match func(reflect.Type) bool) bool {
	seen := make(map[reflect.Type]bool)
	var visit func(t reflect.Type) bool
	visit = func(t reflect.Type) bool {
		if seen[t] {
			return false
		}
		seen[t] = true
		switch t.Kind() {
		case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
			return match(t) || visit(t.Elem())
		case reflect.Struct:
			return match(t) || anyField(t, func(field reflect.StructField) bool { return visit(field.Type) })
		}
		return match(t)
	}
	return visit(t)
}

func anyField(t reflect.Type, match func(reflect.StructField) bool) bool {
	for field := range t.Fields() {
		if match(field) {
			return true
		}
	}
	return false
}

// IsMessage reports whether t is the struct of a generated protobuf message.
func IsMessage(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && t.NumField() > 0 && isMessageState(t.Field(0).Type)
}

// IsMessageBookkeeping reports whether t is a message, and f a field that protobuf writes even
// while reading it. Such a field is not data, and protobuf fills it in again if it is zero.
func IsMessageBookkeeping(t reflect.Type, f reflect.StructField) bool {
	return IsMessage(t) && (f.Index[0] == 0 || f.Name == "sizeCache")
}

// isMessageState reports whether t is the type of the first field of every protobuf message. That
// field points to descriptors, which all messages in the process share.
func isMessageState(t reflect.Type) bool {
	return t.Name() == "MessageState" && strings.HasPrefix(t.PkgPath(), "google.golang.org/protobuf/")
}

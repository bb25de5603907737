package typeinfo

import (
	"context"
	"reflect"
	"slices"
	"sync"
)

// A handle is a means of doing something, such as a func, a mutex or a database connection. It is
// not part of a value's data: it cannot be encoded, and a deep copy of it would be broken.

var synchronizers = []reflect.Type{
	reflect.TypeFor[sync.Mutex](), reflect.TypeFor[sync.RWMutex](), reflect.TypeFor[sync.Once](),
	reflect.TypeFor[sync.WaitGroup](), reflect.TypeFor[sync.Cond](), reflect.TypeFor[sync.Pool](),
}

// knownHandles are common handles that neither their fields nor their methods give away. They are
// known by name, so that no program has to link their packages.
var knownHandles = []string{
	"time.Timer", "time.Ticker", "net/http.Client", "net/http.Transport",
	"gorm.io/gorm.DB", "entgo.io/ent.Interceptor", "github.com/jmoiron/sqlx.DB", "github.com/jmoiron/sqlx.Tx",
	"log.Logger", "log/slog.Logger", "go.uber.org/zap.Logger", "go.uber.org/zap.SugaredLogger",
}

// IsKnownHandle reports whether t is one of the knownHandles, which is a handle as a whole,
// whatever its parts look like.
func IsKnownHandle(t reflect.Type) bool {
	return slices.Contains(knownHandles, t.PkgPath()+"."+t.Name())
}

var handles sync.Map // reflect.Type to bool

// IsHandle reports whether t is a handle, or is made of handles alone.
func IsHandle(t reflect.Type) bool {
	known, ok := handles.Load(t)
	if !ok {
		known, _ = handles.LoadOrStore(t, isHandle(t, nil))
	}
	return known.(bool)
}

// isHandle is IsHandle for a type that is part of each of outer.
func isHandle(t reflect.Type, outer []reflect.Type) bool {
	if slices.Contains(synchronizers, t) || IsKnownHandle(t) {
		return true
	}
	if slices.Contains(outer, t) || hasMarshaler(t) {
		return false
	}
	outer = append(outer, t)
	switch t.Kind() {
	case reflect.Func, reflect.Chan:
		return true
	case reflect.Interface: // Any other is judged by what it holds.
		return t.Implements(contextType) || connectionMethods(t) > 1
	case reflect.Pointer:
		return isConnection(t) || isHandle(t.Elem(), outer)
	case reflect.Slice, reflect.Array:
		return isHandle(t.Elem(), outer)
	case reflect.Struct:
		return hasOnlyHandles(t, outer)
	}
	return false
}

func hasOnlyHandles(t reflect.Type, outer []reflect.Type) bool {
	count := 0
	for field := range t.Fields() {
		if isBlank(field) {
			continue
		}
		if !isHandle(field.Type, outer) {
			return false
		}
		count++
	}
	return count > 0
}

var contextType = reflect.TypeFor[context.Context]()

// isConnection reports whether pointer type t stands for a context, or for something that is open:
// a connection, a pool, a transaction or a file. An account or a ticket can have a Close method
// too, so with one such method the struct must also lead to something that is open.
func isConnection(t reflect.Type) bool {
	target := t.Elem()
	if target.Kind() != reflect.Struct || hasMarshaler(target) || exportsData(target, nil) {
		return false
	}
	methods := connectionMethods(t)
	return t.Implements(contextType) || methods > 1 || methods == 1 && Reaches(target, isOpen)
}

// connectionMethods counts those of t's methods that connections tend to have. It asks for each by
// a constant name. With a variable one, the linker would have to keep every exported method in the
// user's program.
func connectionMethods(t reflect.Type) (count int) {
	note := func(_ reflect.Method, found bool) {
		if found {
			count++
		}
	}
	note(t.MethodByName("Close"))
	note(t.MethodByName("Exec"))
	note(t.MethodByName("ExecContext"))
	note(t.MethodByName("Query"))
	note(t.MethodByName("QueryContext"))
	note(t.MethodByName("Ping"))
	return count
}

// exportsData reports whether struct t, which is embedded in each of outer, has an exported field
// that is not a func or a channel. An embedded interface does not count, since that is how one
// connection wraps another.
func exportsData(t reflect.Type, outer []reflect.Type) bool {
	if slices.Contains(outer, t) {
		return false
	}
	for field := range t.Fields() {
		inner := field.Type
		if field.Anonymous && inner.Kind() == reflect.Pointer {
			inner = inner.Elem()
		}
		switch kind := inner.Kind(); {
		case field.Anonymous && kind == reflect.Struct:
			if exportsData(inner, append(outer, t)) {
				return true
			}
		case field.Anonymous && kind == reflect.Interface:
		case field.IsExported() && kind != reflect.Func && kind != reflect.Chan:
			return true
		}
	}
	return false
}

// isOpen reports whether t is a channel, a raw pointer, another connection, or the descriptor of a
// file or a socket.
func isOpen(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Chan, reflect.UnsafePointer:
		return true
	case reflect.Interface:
		return connectionMethods(t) > 0
	}
	return t.PkgPath() == "internal/poll"
}

// HidesData reports whether struct t has unexported data, which the Msgpack codec does not write.
func HidesData(t reflect.Type) bool {
	for field := range t.Fields() {
		if !isData(field) {
			continue
		}
		if !Msgpack.Writes(field) {
			return true
		}
		if inner := inlined(field); inner != nil && !embedsItself(inner) && FormOf(inner) == ByFields && HidesData(inner) {
			return true
		}
	}
	return false
}

func isData(field reflect.StructField) bool {
	return !Ignored(field) && !IsHandle(field.Type) && field.Type.Size() > 0
}

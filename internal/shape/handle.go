package shape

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
	"gorm.io/gorm.DB", "entgo.io/ent.Interceptor", "net/http.Client",
	"log.Logger", "log/slog.Logger", "go.uber.org/zap.Logger", "go.uber.org/zap.SugaredLogger",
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
	if slices.Contains(synchronizers, t) || slices.Contains(knownHandles, t.PkgPath()+"."+t.Name()) {
		return true
	}
	if slices.Contains(outer, t) || HasMarshaler(t) {
		return false
	}
	outer = append(outer, t)
	switch t.Kind() {
	case reflect.Func, reflect.Chan, reflect.UnsafePointer:
		return true
	case reflect.Interface:
		return isConnection(t)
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
	if t.PkgPath() == "sync/atomic" { // An atomic.Pointer keeps its data behind an unsafe.Pointer.
		return false
	}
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

// isConnection reports whether t, a pointer or an interface, stands for a context, or for
// something that is open: a connection, a pool, a transaction or a file. A domain type can have a
// Close method too, so a struct must also hide its state, and that state must not be plain data.
func isConnection(t reflect.Type) bool {
	if t.Kind() == reflect.Interface {
		return hasConnectionMethod(t)
	}
	target := t.Elem()
	if target.Kind() != reflect.Struct || HasMarshaler(target) || !hasConnectionMethod(t) {
		return false
	}
	return !exportsData(target) && !isPlainData(target, make(map[reflect.Type]bool))
}

// hasConnectionMethod asks for each method by a constant name. With a variable one, the linker
// would have to keep every exported method in the user's program.
func hasConnectionMethod(t reflect.Type) bool {
	found := func(_ reflect.Method, ok bool) bool { return ok }
	return t.Implements(reflect.TypeFor[context.Context]()) ||
		found(t.MethodByName("Close")) ||
		found(t.MethodByName("Exec")) ||
		found(t.MethodByName("ExecContext")) ||
		found(t.MethodByName("Ping")) ||
		found(t.MethodByName("Rollback"))
}

// exportsData reports whether struct t has an exported field that is not a handle.
func exportsData(t reflect.Type) bool {
	for field := range t.Fields() {
		switch kind := field.Type.Kind(); {
		case field.Anonymous && kind == reflect.Struct:
			if exportsData(field.Type) {
				return true
			}
		case field.Anonymous && (kind == reflect.Pointer || kind == reflect.Interface):
			// A connection often wraps another by embedding it.
		case field.IsExported() && kind != reflect.Func && kind != reflect.Chan:
			return true
		}
	}
	return false
}

// isPlainData reports whether no part of a t is a func, a channel, a lock or an interface with
// methods.
func isPlainData(t reflect.Type, seen map[reflect.Type]bool) bool {
	if seen[t] || HasMarshaler(t) {
		return true
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Func, reflect.Chan, reflect.UnsafePointer:
		return false
	case reflect.Interface:
		return t.NumMethod() == 0
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return isPlainData(t.Elem(), seen)
	case reflect.Struct:
		for field := range t.Fields() {
			if isSynchronized(field.Type) || !isPlainData(field.Type, seen) {
				return false
			}
		}
	}
	return true
}

// isSynchronized reports whether a field of type t shows that several goroutines use its struct.
func isSynchronized(t reflect.Type) bool {
	return IsLock(t) || t.Kind() == reflect.Chan || t.PkgPath() == "sync/atomic" || t == reflect.TypeFor[sync.Map]()
}

var services sync.Map // [2]reflect.Type to bool

// IsService reports whether a t in an unexported field of struct holder points to an object that
// many goroutines use: one that has a lock, a channel or an atomic, and hides its state. Such an
// object may be a handle or data. So it is never copied, and a value with one stays out of Redis.
func IsService(holder, t reflect.Type) bool {
	if t.Kind() != reflect.Pointer || t.Elem().Kind() != reflect.Struct {
		return false
	}
	known, ok := services.Load([2]reflect.Type{holder, t})
	if !ok {
		known, _ = services.LoadOrStore([2]reflect.Type{holder, t}, isService(holder, t.Elem()))
	}
	return known.(bool)
}

func isService(holder, target reflect.Type) bool {
	// What a marshaler encodes is data, and so is a part that points back to its whole.
	if HasMarshaler(holder) || HasMarshaler(target) || IsMessage(target) || LeadsTo(target, holder) {
		return false
	}
	synchronized := func(field reflect.StructField) bool { return isSynchronized(field.Type) }
	return slices.ContainsFunc(slices.Collect(target.Fields()), synchronized) && !exportsData(target)
}

// LeadsTo reports whether a pointer to target can be reached from a t, other than through an
// interface.
func LeadsTo(t, target reflect.Type) bool { return leadsTo(t, target, make(map[reflect.Type]bool)) }

func leadsTo(t, target reflect.Type, seen map[reflect.Type]bool) bool {
	if seen[t] {
		return false
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Pointer:
		return t.Elem() == target || leadsTo(t.Elem(), target, seen)
	case reflect.Slice, reflect.Array, reflect.Map:
		return leadsTo(t.Elem(), target, seen)
	case reflect.Struct:
		for field := range t.Fields() {
			if leadsTo(field.Type, target, seen) {
				return true
			}
		}
	}
	return false
}

// HidesData reports whether struct t has unexported data, which the Msgpack codec does not write.
func HidesData(t reflect.Type) bool {
	for field := range t.Fields() {
		if Ignored(field) || IsHandle(field.Type) || field.Type.Size() == 0 {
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

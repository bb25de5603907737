package typeinfo

import (
	"context"
	"reflect"
	"runtime"
	"slices"
	"sync"
)

var syncTypes = []reflect.Type{
	reflect.TypeFor[sync.Mutex](), reflect.TypeFor[sync.RWMutex](), reflect.TypeFor[sync.Once](),
	reflect.TypeFor[sync.WaitGroup](), reflect.TypeFor[sync.Cond](), reflect.TypeFor[sync.Pool](),
}

var contextType = reflect.TypeFor[context.Context]()

// knownHandles are common handles that cannot be recognized by their fields or methods. They are
// listed by name, so that no program has to link their packages.
var knownHandles = []string{
	"time.Timer", "time.Ticker", "net/http.Client", "net/http.Transport",
	"gorm.io/gorm.DB", "entgo.io/ent.Interceptor", "github.com/jmoiron/sqlx.DB", "github.com/jmoiron/sqlx.Tx",
	"log.Logger", "log/slog.Logger", "go.uber.org/zap.Logger", "go.uber.org/zap.SugaredLogger",
}

// IsKnownHandle reports whether t is listed by name as a handle, whatever its parts look like.
func IsKnownHandle(t reflect.Type) bool {
	return slices.Contains(knownHandles, t.PkgPath()+"."+t.Name())
}

var handles Memo[reflect.Type, bool]

// IsHandle reports whether t is a handle, or consists only of handles. A handle is a means of doing
// something, such as a func, a mutex or a database connection. It is not part of a value's data: it
// cannot be encoded, and a deep copy of it would be broken.
func IsHandle(t reflect.Type) bool {
	return handles.Get(t, func(t reflect.Type) bool { return isHandle(t, nil) })
}

func isHandle(t reflect.Type, enclosing []reflect.Type) bool {
	if slices.Contains(syncTypes, t) || IsKnownHandle(t) {
		return true
	}
	if slices.Contains(enclosing, t) || hasAnyMarshaler(t) {
		return false
	}

	enclosing = append(enclosing, t)
	switch t.Kind() {
	case reflect.Func, reflect.Chan:
		return true
	case reflect.Interface: // For any other interface, callers must look at the value that it holds.
		return t.Implements(contextType) || connectionMethods(t) > 1
	case reflect.Pointer:
		return isConnection(t) || isHandle(t.Elem(), enclosing)
	case reflect.Slice, reflect.Array:
		return isHandle(t.Elem(), enclosing)
	case reflect.Struct:
		fields := slices.DeleteFunc(slices.Collect(t.Fields()), isBlank)
		notHandle := func(field reflect.StructField) bool { return !isHandle(field.Type, enclosing) }
		return len(fields) > 0 && !slices.ContainsFunc(fields, notHandle)
	}
	return false
}

// isConnection reports whether pointer type t is a context, a connection, a pool, a transaction or
// a file. Data such as an account can have a Close method too, so a struct with only one connection
// method must also lead to a resource.
func isConnection(t reflect.Type) bool {
	target := t.Elem()
	if target.Kind() != reflect.Struct || hasAnyMarshaler(target) || exportsData(target, nil) {
		return false
	}
	methods := connectionMethods(t)
	if t.Implements(contextType) || methods > 1 {
		return true
	}
	return methods == 1 && Reaches(target, isResource)
}

// connectionMethods counts t's methods that are typical of connections. Each name is a constant.
// Given a variable name, the linker would have to keep every exported method in the user's program.
func connectionMethods(t reflect.Type) (count int) {
	add := func(_ reflect.Method, found bool) {
		if found {
			count++
		}
	}
	add(t.MethodByName("Close"))
	add(t.MethodByName("Exec"))
	add(t.MethodByName("ExecContext"))
	add(t.MethodByName("Query"))
	add(t.MethodByName("QueryContext"))
	add(t.MethodByName("Ping"))
	return count
}

// exportsData reports whether struct t has an exported field that is not a func or a channel. An
// embedded interface does not count, since that is how one connection wraps another.
func exportsData(t reflect.Type, enclosing []reflect.Type) bool {
	return !slices.Contains(enclosing, t) && anyField(t, func(field reflect.StructField) bool {
		inner := field.Type
		if field.Anonymous && inner.Kind() == reflect.Pointer {
			inner = inner.Elem()
		}
		switch inner.Kind() {
		case reflect.Func, reflect.Chan:
			return false
		case reflect.Interface:
			return field.IsExported() && !field.Anonymous
		case reflect.Struct:
			if field.Anonymous {
				return exportsData(inner, append(enclosing, t))
			}
		}
		return field.IsExported()
	})
}

// isResource reports whether t is a channel, a raw pointer, an interface with a connection method,
// or the descriptor of a file or a socket.
func isResource(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Chan, reflect.UnsafePointer:
		return true
	case reflect.Interface:
		return connectionMethods(t) > 0
	}
	return t.PkgPath() == "internal/poll"
}

// A pointerField is an unexported field that holds a pointer to a struct.
type pointerField struct{ holder, declared, target reflect.Type }

var sharedObjects Memo[pointerField, bool]

// IsSharedObject reports whether an unexported field of struct holder points to an object that many
// goroutines seem to use, such as a registry or a repository. declared is the field's type. held
// is the same, or for an interface it is the type of the value inside.
//
// A shared object could be a handle or data, so it is neither copied nor dropped: a value that
// points to one stays out of Redis.
func IsSharedObject(holder, declared, held reflect.Type) bool {
	if held.Kind() != reflect.Pointer || held.Elem().Kind() != reflect.Struct {
		return false
	}
	return sharedObjects.Get(pointerField{holder, declared, held.Elem()}, isSharedObject)
}

func isSharedObject(f pointerField) bool {
	// Whatever a marshaler encodes is data, and so is the next node of a list or a tree.
	if EncodesItself(f.holder) || f.target == f.holder || IsMessage(f.target) || EncodesItself(f.target) {
		return false
	}
	// Programs pass their dependencies around in interfaces that have methods.
	synchronized := anyField(f.target, isSynchronized)
	isDependency := f.declared.Kind() == reflect.Interface && f.declared.NumMethod() > 0
	if isDependency && (synchronized || connectionMethods(f.declared) > 0) {
		return true
	}
	if exportsData(f.target, nil) {
		return false
	}
	// A counter is kept behind a pointer so that all its holders add to the same one.
	if anyField(f.target, isAtomic) {
		return true
	}

	// Data can show any one of these three signs: a set may have a mutex, and an account a Close
	// method. So two signs are required.
	hasMethod := connectionMethods(reflect.PointerTo(f.target)) > 0
	active := Reaches(f.target, func(t reflect.Type) bool { return t.Kind() == reflect.Func || isResource(t) })
	if synchronized {
		return hasMethod || active
	}
	return hasMethod && active
}

// isSynchronized reports whether field suggests that several goroutines use its struct.
func isSynchronized(field reflect.StructField) bool {
	t := field.Type
	return IsLock(t) || t.Kind() == reflect.Chan || isAtomic(field) || t == reflect.TypeFor[sync.Map]()
}

func isAtomic(field reflect.StructField) bool { return field.Type.PkgPath() == "sync/atomic" }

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

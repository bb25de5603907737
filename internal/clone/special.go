package clone

import (
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/corral/corral/internal/shape"
)

// protobuf's types are known by name, so that no program has to link them.
const protobufInternals = "google.golang.org/protobuf/internal/"

var leftZero = &plan{copy: func(*walk, reflect.Value, reflect.Value) {}, guarded: true}

// specialPlan returns the plan of a type that a copy of each part would break, or nil.
func specialPlan(t reflect.Type) *plan {
	switch {
	case isShared(t):
		return new(plan)
	case t == reflect.TypeFor[sync.Mutex](), t == reflect.TypeFor[sync.RWMutex](), t == reflect.TypeFor[sync.WaitGroup](), t == reflect.TypeFor[sync.Pool]():
		return leftZero
	case t == reflect.TypeFor[sync.Map]():
		return &plan{copy: copySyncMap, guarded: true}
	case t.PkgPath() == "sync/atomic" && strings.HasPrefix(t.Name(), "Pointer["):
		return &plan{copy: atomicPointerCopier(t), guarded: true}
	case t.PkgPath() == protobufInternals+"impl" && t.Name() == "ExtensionField":
		return &plan{copy: copyExtension, guarded: true}
	}
	return nil
}

// isShared reports whether a t is known by its address, or belongs to the whole process.
func isShared(t reflect.Type) bool {
	if t.Kind() == reflect.Pointer {
		to := t.Elem()
		return to == reflect.TypeFor[time.Location]() || t.Implements(reflect.TypeFor[reflect.Type]()) || strings.HasPrefix(to.PkgPath(), protobufInternals)
	}
	return t == reflect.TypeFor[error]() || t == reflect.TypeFor[reflect.Value]() || t.PkgPath() == "unique" // as in a netip.Addr
}

// isMessageBookkeeping reports whether f is what protobuf writes even while it reads a message, and fills in where it is zero.
func isMessageBookkeeping(t reflect.Type, f reflect.StructField) bool {
	return shape.IsMessage(t) && (f.Index[0] == 0 || f.Name == "sizeCache")
}

func copySyncMap(w *walk, dst, src reflect.Value) {
	copied := func(v any) (c any) {
		copyInterface(w, reflect.ValueOf(&c).Elem(), reflect.ValueOf(&v).Elem())
		return c
	}
	to := dst.Addr().Interface().(*sync.Map)
	to.Clear() // of an earlier round
	for k, v := range src.Addr().Interface().(*sync.Map).Range {
		to.Store(copied(k), copied(v))
	}
}

// atomicPointerCopier counts on an atomic.Pointer[T] being a *T in memory, and on its first field being a [0]*T.
func atomicPointerCopier(t reflect.Type) copier {
	pointer := t.Field(0).Type.Elem()
	p := later(pointer)
	return func(w *walk, dst, src reflect.Value) {
		target := atomic.LoadPointer((*unsafe.Pointer)(src.Addr().UnsafePointer()))
		p().into(w, reflect.NewAt(pointer, dst.Addr().UnsafePointer()).Elem(), reflect.NewAt(pointer.Elem(), target))
	}
}

// copyExtension goes through the methods of a proto2 extension, whose value lies behind an unsafe.Pointer.
func copyExtension(w *walk, dst, src reflect.Value) {
	kind := src.Addr().MethodByName("Type").Call(nil)[0]
	if kind.IsNil() {
		return
	}
	native := kind.MethodByName("InterfaceOf").Call(src.Addr().MethodByName("Value").Call(nil))[0]
	copied := reflect.New(native.Type()).Elem()
	copyInterface(w, copied, native)
	dst.Addr().MethodByName("Set").Call([]reflect.Value{kind, kind.MethodByName("ValueOf").Call([]reflect.Value{copied})[0]})
}

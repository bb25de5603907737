package deepcopy

import (
	"io"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/corral/corral/internal/value/typeinfo"
)

// protobuf's types are known by name, so that no program has to link them.
const protobufInternals = "google.golang.org/protobuf/internal/"

// curvePackages have the elliptic curves, which the standard library tells apart by their
// addresses. A key whose curve is a copy is unusable.
var curvePackages = []string{"crypto/elliptic", "crypto/ecdh"}

// leftZero is the plan of a field that the copy does not have.
var leftZero = &plan{copy: copyNothing, guarded: true}

func copyNothing(*walk, unsafe.Pointer, unsafe.Pointer) {}

// startFresh are the types whose state belongs to the goroutines that use the original.
var startFresh = []reflect.Type{
	reflect.TypeFor[sync.Mutex](), reflect.TypeFor[sync.RWMutex](),
	reflect.TypeFor[sync.WaitGroup](), reflect.TypeFor[sync.Pool](),
}

// planSpecial plans a type that a copy of each part would break, and reports whether p's is one.
func (r *Rules) planSpecial(p *plan) bool {
	switch t := p.Type; {
	case isShared(t):
		return true
	case !r.references:
		return false
	case slices.Contains(startFresh, t):
		p.copy = copyNothing
	case t == reflect.TypeFor[sync.Map]():
		p.copy = r.copySyncMap
	case t.PkgPath() == "sync/atomic" && strings.HasPrefix(t.Name(), "Pointer["):
		p.copy = r.atomicPointerCopier(t)
	case t.PkgPath() == protobufInternals+"impl" && t.Name() == "ExtensionField":
		p.copy = r.extensionCopier(p)
	default:
		return false
	}
	p.guarded = true
	return true
}

// isShared reports whether a t is a handle, is known by its address, or belongs to the whole
// process.
func isShared(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Pointer:
		return typeinfo.IsHandle(t) ||
			t == reflect.TypeFor[*time.Location]() ||
			t == reflect.TypeOf(io.EOF) || // This is what errors.New returns.
			t.Implements(reflect.TypeFor[reflect.Type]()) ||
			slices.Contains(curvePackages, t.Elem().PkgPath()) ||
			strings.HasPrefix(t.Elem().PkgPath(), protobufInternals)
	case reflect.Interface:
		return typeinfo.IsHandle(t) || t == reflect.TypeFor[error]()
	}
	return typeinfo.IsKnownHandle(t) || t == reflect.TypeFor[reflect.Value]() || t.PkgPath() == "unique" // A netip.Addr has one.
}

// isMessageBookkeeping reports whether f is what protobuf writes even while it reads a message,
// and fills in where it is zero.
func isMessageBookkeeping(t reflect.Type, f reflect.StructField) bool {
	return typeinfo.IsMessage(t) && (f.Index[0] == 0 || f.Name == "sizeCache")
}

// copyAny returns a copy of what v holds.
func (r *Rules) copyAny(w *walk, v any) (copied any) {
	r.planOf(reflect.TypeFor[any]()).into(w, unsafe.Pointer(&copied), unsafe.Pointer(&v))
	return copied
}

func (r *Rules) copySyncMap(w *walk, dst, src unsafe.Pointer) {
	to := (*sync.Map)(dst)
	to.Clear() // It may have the entries of an earlier round.
	for k, v := range (*sync.Map)(src).Range {
		to.Store(r.copyAny(w, k), r.copyAny(w, v))
	}
}

// atomicPointerCopier counts on an atomic.Pointer[T] being a *T in memory, and on its first field
// being a [0]*T.
func (r *Rules) atomicPointerCopier(t reflect.Type) copier {
	pointer := r.later(t.Field(0).Type.Elem())
	return func(w *walk, dst, src unsafe.Pointer) {
		target := atomic.LoadPointer((*unsafe.Pointer)(src))
		pointer().into(w, dst, unsafe.Pointer(&target))
	}
}

// extensionCopier goes through the methods of a proto2 extension, whose value lies behind an
// unsafe.Pointer.
func (r *Rules) extensionCopier(p *plan) copier {
	return func(w *walk, dst, src unsafe.Pointer) {
		to := reflect.NewAt(p.Type, dst)
		from := reflect.NewAt(p.Type, src)
		kind := from.MethodByName("Type").Call(nil)[0]
		if kind.IsNil() {
			return
		}
		native := kind.MethodByName("InterfaceOf").Call(from.MethodByName("Value").Call(nil))[0]
		copied := reflect.ValueOf(r.copyAny(w, native.Interface()))
		value := kind.MethodByName("ValueOf").Call([]reflect.Value{copied})[0]
		to.MethodByName("Set").Call([]reflect.Value{kind, value})
	}
}

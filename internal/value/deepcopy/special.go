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

// protobufInternals identifies protobuf's types by name, so that no program has to link them.
const protobufInternals = "google.golang.org/protobuf/internal/"

// curvePackages define the elliptic curves. The standard library compares curves by address, so a
// key with a copied curve is unusable.
var curvePackages = []string{"crypto/elliptic", "crypto/ecdh"}

// leftZero is the plan of a field that stays zero in the copy.
var leftZero = &plan{copy: copyNothing, fieldwise: true}

func copyNothing(*walk, unsafe.Pointer, unsafe.Pointer) {}

// resetTypes are zero in a copy, since their state belongs to the goroutines that use the original.
var resetTypes = []reflect.Type{
	reflect.TypeFor[sync.Mutex](), reflect.TypeFor[sync.RWMutex](),
	reflect.TypeFor[sync.WaitGroup](), reflect.TypeFor[sync.Pool](),
}

// planSpecial fills in p and returns true if copying p's type part by part would break it.
func (r *Rules) planSpecial(p *plan) bool {
	switch t := p.Type; {
	case isNeverCopied(t):
		return true
	case !r.copyReferences:
		return false
	case slices.Contains(resetTypes, t):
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
	p.fieldwise = true
	return true
}

// isNeverCopied reports whether a t is a handle, is compared by address, or belongs to the process.
func isNeverCopied(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Pointer:
		return typeinfo.IsHandle(t) ||
			t == reflect.TypeFor[*time.Location]() ||
			t == reflect.TypeOf(io.EOF) || // io.EOF has the type that errors.New returns.
			t.Implements(reflect.TypeFor[reflect.Type]()) ||
			slices.Contains(curvePackages, t.Elem().PkgPath()) ||
			strings.HasPrefix(t.Elem().PkgPath(), protobufInternals)
	case reflect.Interface:
		return typeinfo.IsHandle(t) || t == reflect.TypeFor[error]()
	}
	isUniqueHandle := t.PkgPath() == "unique" // A netip.Addr contains one.
	return isUniqueHandle || typeinfo.IsKnownHandle(t) || t == reflect.TypeFor[reflect.Value]()
}

func (r *Rules) copyAny(w *walk, v any) (copied any) {
	r.planOf(reflect.TypeFor[any]()).into(w, unsafe.Pointer(&copied), unsafe.Pointer(&v))
	return copied
}

func (r *Rules) copySyncMap(w *walk, dst, src unsafe.Pointer) {
	to := (*sync.Map)(dst)
	to.Clear() // The map may have entries from an earlier round.
	for k, v := range (*sync.Map)(src).Range {
		to.Store(r.copyAny(w, k), r.copyAny(w, v))
	}
}

// atomicPointerCopier relies on an atomic.Pointer[T] having the memory layout of a *T, and on its
// first field being a [0]*T.
func (r *Rules) atomicPointerCopier(t reflect.Type) copyFunc {
	pointer := r.lazyPlan(t.Field(0).Type.Elem())
	return func(w *walk, dst, src unsafe.Pointer) {
		target := atomic.LoadPointer((*unsafe.Pointer)(src))
		pointer().into(w, dst, unsafe.Pointer(&target))
	}
}

// extensionCopier copies a proto2 extension through its methods, because the value is behind an
// unsafe.Pointer.
func (r *Rules) extensionCopier(p *plan) copyFunc {
	return func(w *walk, dst, src unsafe.Pointer) {
		to := reflect.NewAt(p.Type, dst)
		from := reflect.NewAt(p.Type, src)
		extensionType := from.MethodByName("Type").Call(nil)[0]
		if extensionType.IsNil() {
			return
		}
		native := extensionType.MethodByName("InterfaceOf").Call(from.MethodByName("Value").Call(nil))[0]
		copied := reflect.ValueOf(r.copyAny(w, native.Interface()))
		value := extensionType.MethodByName("ValueOf").Call([]reflect.Value{copied})[0]
		to.MethodByName("Set").Call([]reflect.Value{extensionType, value})
	}
}

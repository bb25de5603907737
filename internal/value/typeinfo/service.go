package typeinfo

import (
	"reflect"
	"slices"
	"sync"
)

// A service is an object that many goroutines seem to use, such as a registry or a repository. It
// may be a handle or data. So it is not copied, and a value that points to one stays out of Redis.

var services sync.Map // [3]reflect.Type to bool

// IsService reports whether an unexported field of struct holder points to a service. The field is
// declared as one type, and holds another if that is an interface.
func IsService(holder, declared, held reflect.Type) bool {
	if held.Kind() != reflect.Pointer || held.Elem().Kind() != reflect.Struct {
		return false
	}
	key := [3]reflect.Type{holder, declared, held}
	known, ok := services.Load(key)
	if !ok {
		known, _ = services.LoadOrStore(key, isService(holder, declared, held.Elem()))
	}
	return known.(bool)
}

func isService(holder, declared, target reflect.Type) bool {
	// What a marshaler encodes is data, and so is the next node of a list or a tree.
	if EncodesItself(holder) || target == holder || IsMessage(target) || EncodesItself(target) {
		return false
	}
	fields := slices.Collect(target.Fields())
	synchronized := slices.ContainsFunc(fields, isSynchronized)
	// An interface with methods is how a program passes its dependencies around.
	if declared.Kind() == reflect.Interface && declared.NumMethod() > 0 && (synchronized || connectionMethods(declared) > 0) {
		return true
	}
	if exportsData(target, nil) {
		return false
	}
	// The point of a counter behind a pointer is that all its holders add to it.
	if slices.ContainsFunc(fields, isAtomic) {
		return true
	}
	// Data can show any one of these signs, as a set with a mutex does, or a ticket that can be
	// closed. So it takes two.
	hasMethod := connectionMethods(reflect.PointerTo(target)) > 0
	active := Reaches(target, isActive)
	return synchronized && hasMethod || synchronized && active || hasMethod && active
}

// isActive reports whether t does something, where data only is something.
func isActive(t reflect.Type) bool { return t.Kind() == reflect.Func || isOpen(t) }

// isSynchronized reports whether a field shows that several goroutines use its struct.
func isSynchronized(field reflect.StructField) bool {
	t := field.Type
	return IsLock(t) || t.Kind() == reflect.Chan || isAtomic(field) || t == reflect.TypeFor[sync.Map]()
}

func isAtomic(field reflect.StructField) bool { return field.Type.PkgPath() == "sync/atomic" }

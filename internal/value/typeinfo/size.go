package typeinfo

import (
	"math/bits"
	"reflect"
	"time"

	"github.com/corral/corral/internal/value/timezone"
)

const (
	// maxSizeDepth is deeper than the built-in codecs decode, and well within a stack.
	maxSizeDepth = 1 << 15

	// These describe the runtime's maps. A larger key or element is stored behind a pointer.
	mapHeaderBytes = 48
	mapMinSlots    = 8
	mapMaxInline   = 128
)

// Sizer returns a function that estimates the heap bytes that a V refers to, not counting the V
// itself. Unexported fields count. What the value does not own is left out: handles (IsHandle),
// shared objects (IsSharedObject) and shared time zones (timezone.Shared).
func Sizer[V any]() func(*V) int64 {
	if isFlat(reflect.TypeFor[V]()) {
		return func(*V) int64 { return 0 }
	}
	return func(v *V) int64 {
		root, s := reflect.ValueOf(v), make(sizer)
		s.visit(root)
		return s.referenced(root.Elem(), maxSizeDepth)
	}
}

var zoneType = reflect.TypeFor[*time.Location]()

// isFlat reports whether a t refers to no memory that counts toward its size.
func isFlat(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.String, reflect.Slice, reflect.Map, reflect.Pointer, reflect.Interface:
		return false
	case reflect.Array:
		return isFlat(t.Elem())
	case reflect.Struct:
		return isMessageState(t) || !anyField(t, func(field reflect.StructField) bool { return !isFlat(field.Type) })
	}
	return true
}

// allocation rounds size up to roughly the allocator's size class.
func allocation(size int64) int64 {
	step := max(8, int64(1)<<bits.Len64(uint64(size))/16)
	if size > 24 {
		step = min(max(step, 16), 8192)
	}
	return (size + step - 1) / step * step
}

// A sizer is the set of memory regions counted so far. A user's unmarshaler or codec can return
// values that share parts or have cycles.
type sizer map[region]struct{}

type region struct {
	address uintptr
	length  int // length tells a slice from a pointer to its first element.
}

// visit adds the memory that v refers to, and reports whether it is new to s.
func (s sizer) visit(v reflect.Value) bool {
	r := region{address: v.Pointer()}
	if v.Kind() == reflect.Slice {
		r.length = v.Len()
	}
	before := len(s)
	s[r] = struct{}{}
	return len(s) > before
}

// referenced returns the bytes that v refers to and that have not been counted yet.
func (s sizer) referenced(v reflect.Value, depth int) (n int64) {
	depth--
	if depth < 0 {
		return 0
	}
	switch v.Kind() {
	case reflect.String:
		return allocation(int64(v.Len()))
	case reflect.Pointer:
		if v.IsNil() || v.Type() == zoneType && timezone.Shared((*time.Location)(v.UnsafePointer())) {
			return 0
		}
		if !IsHandle(v.Type()) && s.visit(v) {
			return allocation(int64(v.Type().Elem().Size())) + s.referenced(v.Elem(), depth)
		}
	case reflect.Interface:
		if v.Type().NumMethod() > 0 && IsHandle(v.Type()) {
			return 0
		}
		if v = v.Elem(); v.IsValid() && v.Kind() != reflect.Pointer && v.Kind() != reflect.Map {
			n = allocation(int64(v.Type().Size())) // The interface points to a copy of the value.
		}
		return n + s.referenced(v, depth)
	case reflect.Slice:
		if v.Cap() > 0 && s.visit(v) {
			return allocation(int64(v.Cap())*int64(v.Type().Elem().Size())) + s.elements(v, depth)
		}
	case reflect.Array:
		return s.elements(v, depth)
	case reflect.Map:
		if !v.IsNil() && s.visit(v) {
			return mapHeaderBytes + s.entries(v, depth)
		}
	case reflect.Struct:
		if isMessageState(v.Type()) {
			return 0
		}
		for i := range v.NumField() {
			if field := v.Field(i); !holdsSharedObject(v.Type(), field) {
				n += s.referenced(field, depth)
			}
		}
	}
	return n
}

// holdsSharedObject reports whether a field of struct holder points to an object that the cache
// does not own, and that other goroutines may be changing.
func holdsSharedObject(holder reflect.Type, field reflect.Value) bool {
	if field.CanInterface() {
		return false
	}
	held := field
	if field.Kind() == reflect.Interface {
		held = field.Elem()
	}
	return held.Kind() == reflect.Pointer && held.Type() != zoneType && IsSharedObject(holder, field.Type(), held.Type())
}

func (s sizer) elements(v reflect.Value, depth int) (n int64) {
	if v.Len() > 0 && !isFlat(v.Type().Elem()) {
		for i := range v.Len() {
			n += s.referenced(v.Index(i), depth)
		}
	}
	return n
}

func (s sizer) entries(v reflect.Value, depth int) int64 {
	if v.Len() == 0 {
		return 0
	}
	t, slots := v.Type(), int64(mapMinSlots)
	if v.Len() > mapMinSlots { // A table's size is a power of two, and it is at most 7/8 full.
		slots = 1 << bits.Len(uint(v.Len()*8/7-1))
	}
	keySlot, keyOutside := mapPart(t.Key())
	elemSlot, elemOutside := mapPart(t.Elem())
	align := int64(max(t.Key().Align(), t.Elem().Align()))
	slot := (keySlot + max(elemSlot, 1) + align - 1) / align * align
	n := allocation(slots*(slot+1)) + int64(v.Len())*(keyOutside+elemOutside)
	if !isFlat(t.Key()) || !isFlat(t.Elem()) {
		for it := v.MapRange(); it.Next(); {
			n += s.referenced(it.Key(), depth) + s.referenced(it.Value(), depth)
		}
	}
	return n
}

// mapPart returns the bytes that a map key or element of type t takes in its slot, and outside it.
func mapPart(t reflect.Type) (slot, outside int64) {
	if size := int64(t.Size()); size > mapMaxInline {
		return 8, allocation(size)
	}
	return int64(t.Size()), 0
}

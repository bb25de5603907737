package typeinfo

import (
	"math/bits"
	"reflect"
	"time"

	"github.com/corral/corral/internal/value/timezone"
)

const (
	// maxSizeDepth is past what the built-in codecs decode, and well within a stack.
	maxSizeDepth = 1 << 15

	mapHeader   = 48
	mapMinSlots = 8
)

// Sizer returns a function that estimates the heap bytes that a V holds, beyond
// the V itself. Unexported fields and time zones count, and handles do not.
func Sizer[V any]() func(*V) int64 {
	if flat(reflect.TypeFor[V]()) {
		return func(*V) int64 { return 0 }
	}
	return func(v *V) int64 {
		root, s := reflect.ValueOf(v), make(sizer)
		s.first(root)
		return s.held(root.Elem(), maxSizeDepth)
	}
}

var zoneType = reflect.TypeFor[*time.Location]()

// flat reports whether t holds no memory of its own.
func flat(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.String, reflect.Slice, reflect.Map, reflect.Pointer, reflect.Interface:
		return false
	case reflect.Array:
		return flat(t.Elem())
	case reflect.Struct:
		if isMessageState(t) {
			return true
		}
		for i := range t.NumField() {
			if !flat(t.Field(i).Type) {
				return false
			}
		}
	}
	return true
}

// allocation rounds size up about as the allocator does.
func allocation(size int64) int64 {
	step := max(8, int64(1)<<bits.Len64(uint64(size))/16)
	if size > 24 {
		step = min(max(step, 16), 8192)
	}
	return (size + step - 1) / step * step
}

// A sizer has the memory counted so far. An unmarshaler or a codec of the user's
// own can make values that share parts, or have cycles.
type sizer map[region]struct{}

type region struct {
	at     uintptr
	length int // of a slice, to tell it from a pointer to its first element
}

// first reports whether the memory that v refers to is yet to be counted.
func (s sizer) first(v reflect.Value) bool {
	r, before := region{at: v.Pointer()}, len(s)
	if v.Kind() == reflect.Slice {
		r.length = v.Len()
	}
	s[r] = struct{}{}
	return len(s) > before
}

func (s sizer) held(v reflect.Value, depth int) (n int64) {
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
		if !IsHandle(v.Type()) && s.first(v) {
			return allocation(int64(v.Type().Elem().Size())) + s.held(v.Elem(), depth)
		}
	case reflect.Interface:
		if v.Type().NumMethod() > 0 && IsHandle(v.Type()) {
			return 0
		}
		if v = v.Elem(); v.IsValid() && v.Kind() != reflect.Pointer && v.Kind() != reflect.Map {
			n = allocation(int64(v.Type().Size())) // the box
		}
		return n + s.held(v, depth)
	case reflect.Slice:
		if v.Cap() > 0 && s.first(v) {
			return allocation(int64(v.Cap())*int64(v.Type().Elem().Size())) + s.elements(v, depth)
		}
	case reflect.Array:
		return s.elements(v, depth)
	case reflect.Map:
		if !v.IsNil() && s.first(v) {
			return mapHeader + s.entries(v, depth)
		}
	case reflect.Struct:
		if isMessageState(v.Type()) {
			return 0
		}
		for i := range v.NumField() {
			if field := v.Field(i); !holdsService(v.Type(), field) {
				n += s.held(field, depth)
			}
		}
	}
	return n
}

// holdsService reports whether a field leads to an object that the cache does not own, and that
// others may be changing.
func holdsService(holder reflect.Type, field reflect.Value) bool {
	if field.CanInterface() {
		return false
	}
	held := field
	if field.Kind() == reflect.Interface {
		held = field.Elem()
	}
	return held.Kind() == reflect.Pointer && held.Type() != zoneType && IsService(holder, field.Type(), held.Type())
}

func (s sizer) elements(v reflect.Value, depth int) (n int64) {
	if v.Len() > 0 && !flat(v.Type().Elem()) {
		for i := range v.Len() {
			n += s.held(v.Index(i), depth)
		}
	}
	return n
}

func (s sizer) entries(v reflect.Value, depth int) int64 {
	if v.Len() == 0 {
		return 0
	}
	t, slots := v.Type(), int64(mapMinSlots)
	if v.Len() > mapMinSlots { // a power of two, at most seven eighths full
		slots = 1 << bits.Len(uint(v.Len()*8/7-1))
	}
	keySlot, keyApart := mapPart(t.Key())
	elemSlot, elemApart := mapPart(t.Elem())
	align := int64(max(t.Key().Align(), t.Elem().Align()))
	slot := (keySlot + max(elemSlot, 1) + align - 1) / align * align
	n := allocation(slots*(slot+1)) + int64(v.Len())*(keyApart+elemApart)
	if !flat(t.Key()) || !flat(t.Elem()) {
		for it := v.MapRange(); it.Next(); {
			n += s.held(it.Key(), depth) + s.held(it.Value(), depth)
		}
	}
	return n
}

// mapPart returns the bytes that a key or an element takes in its slot, and apart
// from it: a map keeps large ones behind pointers.
func mapPart(t reflect.Type) (slot, apart int64) {
	if size := int64(t.Size()); size > 128 {
		return 8, allocation(size)
	}
	return int64(t.Size()), 0
}

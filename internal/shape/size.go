package shape

import (
	"math/bits"
	"reflect"
	"time"
)

const (
	// A decoded value has no cycles, unless a codec of the user's own makes them.
	maxSizeDepth  = 4096
	maxSizeVisits = 1 << 24

	mapHeader   = 48
	mapMinSlots = 8
)

// Sizer returns a function that estimates the heap bytes that a V holds, beyond
// the V itself.
func Sizer[V any]() func(*V) int64 {
	if flat(reflect.TypeFor[V]()) {
		return func(*V) int64 { return 0 }
	}
	return func(v *V) int64 {
		s := sizer{visits: maxSizeVisits}
		return s.held(reflect.ValueOf(v).Elem(), maxSizeDepth)
	}
}

var timeType = reflect.TypeFor[time.Time]() // its Location is shared

// flat reports whether t holds no memory of its own.
func flat(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.String, reflect.Slice, reflect.Map, reflect.Pointer, reflect.Interface:
		return false
	case reflect.Array:
		return flat(t.Elem())
	case reflect.Struct:
		for i := 0; t != timeType && i < t.NumField(); i++ {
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

type sizer struct{ visits int }

func (s *sizer) held(v reflect.Value, depth int) (n int64) {
	if s.visits--; depth == 0 || s.visits < 0 {
		return 0
	}
	switch depth--; v.Kind() {
	case reflect.String:
		return allocation(int64(v.Len()))
	case reflect.Pointer, reflect.Interface:
		if !v.IsNil() {
			return allocation(int64(v.Elem().Type().Size())) + s.held(v.Elem(), depth)
		}
	case reflect.Slice:
		return allocation(int64(v.Cap())*int64(v.Type().Elem().Size())) + s.elements(v, depth)
	case reflect.Array:
		return s.elements(v, depth)
	case reflect.Map:
		return s.entries(v, depth)
	case reflect.Struct:
		for i := 0; v.Type() != timeType && i < v.NumField(); i++ {
			n += s.held(v.Field(i), depth)
		}
	}
	return n
}

func (s *sizer) elements(v reflect.Value, depth int) (n int64) {
	if v.Len() > 0 && !flat(v.Type().Elem()) {
		for i := range v.Len() {
			n += s.held(v.Index(i), depth)
		}
	}
	return n
}

func (s *sizer) entries(v reflect.Value, depth int) int64 {
	if v.IsNil() {
		return 0
	}
	t, slots := v.Type(), int64(mapMinSlots)
	if v.Len() > mapMinSlots { // a power of two, at most seven eighths full
		slots = 1 << bits.Len(uint(v.Len()*8/7))
	}
	n := mapHeader + allocation(slots*int64(t.Key().Size()+t.Elem().Size()+1))
	if !flat(t.Key()) || !flat(t.Elem()) {
		for it := v.MapRange(); it.Next(); {
			n += s.held(it.Key(), depth) + s.held(it.Value(), depth)
		}
	}
	return n
}

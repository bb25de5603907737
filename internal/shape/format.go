// Package shape looks at value types by reflection: whether one survives encoding,
// whether two are laid out alike, how deep a value goes and how much memory it holds.
package shape

import (
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"sync"

	"github.com/vmihailenco/msgpack/v5"
)

// A Format is the way an encoder sees types.
type Format struct {
	tag        string
	marshalers []reflect.Type
	unbounded  sync.Map // reflect.Type to bool
}

// The formats of the built-in codecs.
var (
	Msgpack = &Format{tag: "msgpack", marshalers: []reflect.Type{
		reflect.TypeFor[msgpack.CustomEncoder](), reflect.TypeFor[msgpack.Marshaler](),
		reflect.TypeFor[encoding.BinaryMarshaler](), reflect.TypeFor[encoding.TextMarshaler](),
	}}
	JSON = &Format{tag: "json", marshalers: []reflect.Type{
		reflect.TypeFor[json.Marshaler](), reflect.TypeFor[encoding.TextMarshaler](),
	}}
)

// Name returns a codec's name: its String, or else its type.
func Name(codec any) string {
	if s, ok := codec.(fmt.Stringer); ok {
		return s.String()
	}
	return fmt.Sprintf("%T", codec)
}

func implementsAny(t reflect.Type, interfaces []reflect.Type) bool {
	return t.Kind() != reflect.Interface && slices.ContainsFunc(interfaces, reflect.PointerTo(t).Implements)
}

// opaque reports whether t encodes itself.
func (f *Format) opaque(t reflect.Type) bool { return implementsAny(t, f.marshalers) }

func (f *Format) writes(field reflect.StructField) bool {
	return (field.IsExported() || field.Anonymous) && field.Tag.Get(f.tag) != "-"
}

// mayBeUnbounded reports whether t's values can be of any depth: it is recursive,
// or has an interface in it.
func (f *Format) mayBeUnbounded(t reflect.Type) bool {
	known, ok := f.unbounded.Load(t)
	if !ok {
		known = f.reachesItself(t, nil)
		f.unbounded.Store(t, known)
	}
	return known.(bool)
}

func (f *Format) reachesItself(t reflect.Type, path []reflect.Type) bool {
	if f.opaque(t) {
		return false
	}
	if slices.Contains(path, t) {
		return true
	}
	path = append(path, t)
	switch t.Kind() {
	case reflect.Interface:
		return true
	case reflect.Map:
		return f.reachesItself(t.Key(), path) || f.reachesItself(t.Elem(), path)
	case reflect.Pointer, reflect.Slice, reflect.Array:
		return f.reachesItself(t.Elem(), path)
	case reflect.Struct:
		for field := range t.Fields() {
			if f.writes(field) && f.reachesItself(field.Type, path) {
				return true
			}
		}
	}
	return false
}

// Within reports whether an encoder would come to the end of v within about that
// depth and that many values. Past the end of its stack it would kill the process.
func (f *Format) Within(v any, depth, values int) bool {
	// A level of nesting can take an interface, a pointer and a container.
	return f.within(reflect.ValueOf(v), 3*depth+3, &values)
}

func (f *Format) within(v reflect.Value, steps int, values *int) bool {
	if !v.IsValid() || !f.mayBeUnbounded(v.Type()) {
		return true
	}
	if *values--; steps == 0 || *values < 0 {
		return false
	}
	ok := true
	switch steps--; v.Kind() {
	case reflect.Pointer, reflect.Interface:
		ok = f.within(v.Elem(), steps, values)
	case reflect.Slice, reflect.Array:
		for i := 0; ok && i < v.Len(); i++ {
			ok = f.within(v.Index(i), steps, values)
		}
	case reflect.Map:
		for it := v.MapRange(); ok && it.Next(); {
			ok = f.within(it.Key(), steps, values) && f.within(it.Value(), steps, values)
		}
	case reflect.Struct:
		for i := 0; ok && i < v.NumField(); i++ {
			ok = !f.writes(v.Type().Field(i)) || f.within(v.Field(i), steps, values)
		}
	}
	return ok
}

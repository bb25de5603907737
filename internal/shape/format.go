// Package shape looks at value types by reflection: whether one survives encoding,
// whether two are laid out alike, how deep a value goes and how much memory it holds.
package shape

import (
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
)

// A Format is the way an encoder sees types.
type Format struct {
	skips  func(reflect.StructTag) bool
	opaque func(reflect.Type) bool // the type encodes itself
	loops  func(reflect.Type) bool // the encoder never gets to the end of the type itself
	known  sync.Map                // reflect.Type to *traits
}

// The formats of the built-in codecs.
var (
	Msgpack = &Format{skips: msgpackSkips, opaque: marshalsItself, loops: embedsItself}
	JSON    = &Format{
		skips: func(tag reflect.StructTag) bool { return tag.Get("json") == "-" },
		opaque: func(t reflect.Type) bool {
			p := reflect.PointerTo(t)
			return p.Implements(reflect.TypeFor[json.Marshaler]()) || p.Implements(reflect.TypeFor[encoding.TextMarshaler]())
		},
		loops: func(reflect.Type) bool { return false },
	}
)

// Name returns a codec's name: its String, or else its type.
func Name(codec any) string {
	if s, ok := codec.(fmt.Stringer); ok {
		return s.String()
	}
	return fmt.Sprintf("%T", codec)
}

func (f *Format) writes(field reflect.StructField) bool {
	return (field.IsExported() || field.Anonymous) && !f.skips(field.Tag)
}

func msgpackTag(tag reflect.StructTag) (name string, options []string) {
	parts := strings.Split(tag.Get("msgpack"), ",")
	return parts[0], parts[1:]
}

func msgpackSkips(tag reflect.StructTag) bool {
	name, _ := msgpackTag(tag)
	return name == "-"
}

// inlined returns the struct whose fields msgpack would write in place of field,
// or nil.
func inlined(field reflect.StructField) reflect.Type {
	_, options := msgpackTag(field.Tag)
	if !field.Anonymous || msgpackSkips(field.Tag) || slices.Contains(options, "noinline") {
		return nil
	}
	t := field.Type
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct || marshalsItself(t) {
		return nil
	}
	return t
}

// embedsItself reports whether inlining t's embedded structs leads back to t.
func embedsItself(t reflect.Type) bool {
	if t.Kind() != reflect.Struct {
		return false
	}
	for found, i := []reflect.Type{t}, 0; i < len(found); i++ {
		for field := range found[i].Fields() {
			switch inner := inlined(field); {
			case inner == t:
				return true
			case inner != nil && !slices.Contains(found, inner):
				found = append(found, inner)
			}
		}
	}
	return false
}

// A Field is a struct's field as msgpack writes it.
type Field struct {
	Key   string
	Index int
	Type  reflect.Type
}

// PlainFields returns the fields of struct t in the order in which they are written,
// if msgpack treats t in no special way: no methods, embedding or options but omitempty.
func PlainFields(t reflect.Type) (fields []Field, ok bool) {
	if marshalsItself(t) || choose(t, unmarshalers) != nil {
		return nil, false
	}
	for field := range t.Fields() {
		name, options := msgpackTag(field.Tag)
		if field.Anonymous || field.Name == "_msgpack" || len(options) > 0 && !slices.Equal(options, []string{"omitempty"}) {
			return nil, false
		}
		if Msgpack.writes(field) {
			fields = append(fields, Field{cmp.Or(name, field.Name), field.Index[0], field.Type})
		}
	}
	_, clash := keysOf(t)
	return fields, clash == ""
}

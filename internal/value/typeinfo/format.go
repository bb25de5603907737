// Package typeinfo looks at value types by reflection: how one is encoded and whether it
// survives that, whether two are laid out alike, how deep a value goes and how much
// memory it holds.
package typeinfo

import (
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"sync"

	"github.com/vmihailenco/tagparser/v2"
)

// A Format is the way an encoding library sees types.
type Format struct {
	skips  func(reflect.StructTag) bool
	opaque func(reflect.Type) bool // the type encodes itself
	loops  func(reflect.Type) bool // the encoder never gets to the end of the type itself
	known  sync.Map                // reflect.Type to *traits
}

// The formats of the libraries behind the built-in codecs.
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

// Writes reports whether field is encoded with its struct.
func (f *Format) Writes(field reflect.StructField) bool {
	return (field.IsExported() || field.Anonymous && !IsHandle(field.Type)) && !f.skips(field.Tag)
}

// Opaque reports whether t encodes itself.
func (f *Format) Opaque(t reflect.Type) bool { return f.opaque(t) }

// Unwritten returns the paths of the fields in t that are not encoded.
func (f *Format) Unwritten(t reflect.Type) (paths []string) {
	seen := make(map[reflect.Type]bool)
	var visit func(t reflect.Type, path string)
	visit = func(t reflect.Type, path string) {
		if seen[t] || f.opaque(t) {
			return
		}
		seen[t] = true
		switch t.Kind() {
		case reflect.Pointer:
			visit(t.Elem(), path)
		case reflect.Slice, reflect.Array, reflect.Map:
			visit(t.Elem(), path+"[]")
		case reflect.Struct:
			for field := range t.Fields() {
				if f.Writes(field) {
					visit(field.Type, path+"."+field.Name)
				} else if !isBlank(field) {
					paths = append(paths, path+"."+field.Name)
				}
			}
		}
	}
	visit(t, t.String())
	return paths
}

// Ignored reports whether field is left out of MessagePack on purpose.
func Ignored(field reflect.StructField) bool { return msgpackSkips(field.Tag) || isBlank(field) }

func isBlank(field reflect.StructField) bool { return field.Name == "_" || field.Name == optionsField }

// optionsField names the field whose tag has the options of its whole struct.
const optionsField = "_msgpack"

func msgpackTag(tag reflect.StructTag) *tagparser.Tag { return tagparser.Parse(tag.Get("msgpack")) }

func msgpackSkips(tag reflect.StructTag) bool { return msgpackTag(tag).Name == "-" }

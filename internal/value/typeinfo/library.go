package typeinfo

import (
	"encoding"
	"encoding/json"
	"reflect"

	"github.com/vmihailenco/tagparser/v2"
)

// A Library describes which parts of a value an encoding library visits. In this file, "the
// library" is whichever one the Library describes.
type Library struct {
	// HasMarshaler reports whether the library calls a method of a type, and skips its parts.
	HasMarshaler func(reflect.Type) bool

	skips     func(reflect.StructTag) bool // skips reports whether a tag leaves its field out.
	summaries Memo[reflect.Type, *summary]
}

// These describe the libraries behind the built-in codecs.
var (
	Msgpack = &Library{HasMarshaler: hasLibraryMarshaler, skips: msgpackSkips}
	JSON    = &Library{HasMarshaler: hasJSONMarshaler, skips: jsonSkips}
)

func hasJSONMarshaler(t reflect.Type) bool {
	return implements[json.Marshaler](t) || implements[encoding.TextMarshaler](t)
}

func jsonSkips(tag reflect.StructTag) bool { return tag.Get("json") == "-" }

// implements reports whether a pointer to t implements interface I.
func implements[I any](t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[I]())
}

// optionsField is the name of the field whose msgpack tag holds the options of its struct.
const optionsField = "_msgpack"

func msgpackTag(tag reflect.StructTag) *tagparser.Tag { return tagparser.Parse(tag.Get("msgpack")) }

func msgpackSkips(tag reflect.StructTag) bool { return msgpackTag(tag).Name == "-" }

func isBlank(field reflect.StructField) bool { return field.Name == "_" || field.Name == optionsField }

// Ignored reports whether field is left out of MessagePack on purpose.
func Ignored(field reflect.StructField) bool { return msgpackSkips(field.Tag) || isBlank(field) }

// Writes reports whether field is encoded with its struct.
func (l *Library) Writes(field reflect.StructField) bool {
	visible := field.IsExported() || field.Anonymous && !IsHandle(field.Type)
	return visible && !l.skips(field.Tag)
}

// SkippedFields returns the paths of the fields in t, at any depth, that are not encoded.
func (l *Library) SkippedFields(t reflect.Type) (paths []string) {
	seen := make(map[reflect.Type]bool)
	var visit func(t reflect.Type, path string)
	visit = func(t reflect.Type, path string) {
		if seen[t] || l.HasMarshaler(t) {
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
				if l.Writes(field) {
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

// A summary describes how a Library walks a type and the types inside it.
type summary struct {
	unbounded bool  // Values can have any depth, since the type is recursive or has an interface.
	endless   bool  // The library recurses forever on the type, whatever the value.
	written   []int // written holds the indexes of a struct's encoded fields.
}

func (l *Library) summaryOf(t reflect.Type) *summary { return l.summaries.Get(t, l.summarize) }

func (l *Library) summarize(t reflect.Type) *summary {
	s := new(summary)
	l.explore(t, s, make(map[reflect.Type]bool))
	if t.Kind() == reflect.Struct {
		for field := range t.Fields() {
			if l.Writes(field) {
				s.written = append(s.written, field.Index[0])
			}
		}
	}
	return s
}

// explore adds t and the types inside it to s. The map onPath has every type visited so far, and is
// true for the types that enclose t.
func (l *Library) explore(t reflect.Type, s *summary, onPath map[reflect.Type]bool) {
	if recursive, seen := onPath[t]; seen || l.HasMarshaler(t) {
		s.unbounded = s.unbounded || recursive
		return
	}
	s.endless = s.endless || l == Msgpack && embedsItself(t)

	onPath[t] = true
	switch t.Kind() {
	case reflect.Interface:
		s.unbounded = true
	case reflect.Map:
		l.explore(t.Key(), s, onPath)
		l.explore(t.Elem(), s, onPath)
	case reflect.Pointer, reflect.Slice, reflect.Array:
		l.explore(t.Elem(), s, onPath)
	case reflect.Struct:
		for field := range t.Fields() {
			if l.Writes(field) {
				l.explore(field.Type, s, onPath)
			}
		}
	}
	onPath[t] = false
}

// Endless reports whether the library recurses forever on a type in t, whatever the value.
func (l *Library) Endless(t reflect.Type) bool { return l.summaryOf(t).endless }

// MaxSteps converts a limit on nesting to a limit on recursion. Each level of nesting can take
// three steps: an interface, a pointer and a container.
func MaxSteps(maxDepth int) int { return 3*maxDepth + 3 }

// Within reports whether the library would encode v in about maxDepth levels, and visit at most
// maxValues parts. Callers check this first, because a stack overflow ends the process.
func (l *Library) Within(v reflect.Value, maxDepth, maxValues int) bool {
	return l.within(v, MaxSteps(maxDepth), &maxValues)
}

// TooDeep reports whether v is cyclic, or nested deeper than about maxDepth. It returns false if it
// cannot tell after visiting maxValues parts.
func (l *Library) TooDeep(v reflect.Value, maxDepth, maxValues int) bool {
	ok := l.within(v, MaxSteps(maxDepth), &maxValues)
	return !ok && maxValues >= 0
}

func (l *Library) within(v reflect.Value, steps int, valuesLeft *int) bool {
	if !v.IsValid() {
		return true
	}
	s := l.summaryOf(v.Type())
	if !s.unbounded {
		return true
	}
	*valuesLeft--
	if s.endless || steps == 0 || *valuesLeft < 0 {
		return false
	}

	ok := true
	steps--
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		ok = l.within(v.Elem(), steps, valuesLeft)
	case reflect.Slice, reflect.Array:
		for i := 0; ok && i < v.Len(); i++ {
			ok = l.within(v.Index(i), steps, valuesLeft)
		}
	case reflect.Map:
		for it := v.MapRange(); ok && it.Next(); {
			ok = l.within(it.Key(), steps, valuesLeft) && l.within(it.Value(), steps, valuesLeft)
		}
	case reflect.Struct:
		for i := 0; ok && i < len(s.written); i++ {
			ok = l.within(v.Field(s.written[i]), steps, valuesLeft)
		}
	}
	return ok
}

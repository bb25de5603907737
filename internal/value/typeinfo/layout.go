package typeinfo

import (
	"cmp"
	"reflect"
	"slices"
)

// A Field is a struct's field, or one of a struct embedded in it, as it is encoded.
type Field struct {
	Key       string
	Path      string // its name in Go
	Index     []int
	Type      reflect.Type
	OmitEmpty bool
}

// A Layout is a struct as it is encoded.
//
// It is the msgpack library's wherever that loses nothing, so the fields of an embedded
// struct stand among the outer one's. An embedded pointer stands under its own name,
// since it may be nil, and so does a struct with a field that another one shadows.
type Layout struct {
	Fields  []Field // those that are written, in order
	Aliases []Field // other keys that the library may have written. The first with a key counts
	AsArray bool    // the values are written without their keys

	inlined    []Field // what the library writes
	deviates   bool    // from that
	wantsArray bool
	shadows    bool // the library would log a complaint
}

// LayoutOf returns the layout of struct t.
func LayoutOf(t reflect.Type) Layout {
	var l Layout
	var omitAll bool
	own := make(map[string]bool)
	for field := range t.Fields() {
		if tag := msgpackTag(field.Tag); Msgpack.Writes(field) {
			own[cmp.Or(tag.Name, field.Name)] = true
		} else if field.Name == optionsField {
			l.wantsArray = tag.HasOption("as_array") || tag.HasOption("asArray")
			omitAll = tag.HasOption("omitempty")
		}
	}
	var shadowed []Field
	for field := range t.Fields() {
		if !Msgpack.Writes(field) {
			continue
		}
		tag := msgpackTag(field.Tag)
		f := Field{cmp.Or(tag.Name, field.Name), field.Name, field.Index, field.Type, omitAll || tag.HasOption("omitempty")}
		if alias, ok := tag.Options["alias"]; ok {
			l.Aliases = append(l.Aliases, Field{alias, f.Path, f.Index, f.Type, false})
		}
		embedded := inlined(field)
		if embedded == nil || embedsItself(embedded) || FormOf(embedded) != ByFields {
			l.Fields, l.inlined = append(l.Fields, f), append(l.inlined, f)
			continue
		}
		inner := LayoutOf(embedded)
		parts := f.holding(inner.inlined)
		l.shadows = l.shadows || inner.shadows
		switch {
		case slices.ContainsFunc(parts, func(part Field) bool { return own[part.Key] || hasKey(l.inlined, part.Key) }):
			l.Fields, l.inlined, shadowed = append(l.Fields, f), append(l.inlined, f), append(shadowed, parts...)
			l.shadows = true
		case field.Type.Kind() == reflect.Pointer || inner.deviates:
			l.Fields, l.inlined, l.Aliases = append(l.Fields, f), append(l.inlined, parts...), append(l.Aliases, parts...)
			l.deviates = true
		default:
			l.Fields, l.inlined, l.Aliases = append(l.Fields, parts...), append(l.inlined, parts...), append(l.Aliases, f)
		}
	}
	l.Aliases = append(l.Aliases, shadowed...)
	l.AsArray = l.wantsArray && !l.deviates // an array of the library's must not pass for one of ours
	return l
}

// holding returns the fields of f's struct, as seen from the struct that embeds it.
func (f Field) holding(fields []Field) []Field {
	fields = slices.Clone(fields)
	for i := range fields {
		fields[i].Path, fields[i].Index = f.Path+"."+fields[i].Path, slices.Concat(f.Index, fields[i].Index)
	}
	return fields
}

func hasKey(fields []Field, key string) bool {
	return slices.ContainsFunc(fields, func(f Field) bool { return f.Key == key })
}

// inlined returns the struct whose fields the library would write in place of field,
// or nil.
func inlined(field reflect.StructField) reflect.Type {
	if !field.Anonymous || msgpackSkips(field.Tag) || msgpackTag(field.Tag).HasOption("noinline") {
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

// embedsItself reports whether inlining t's embedded structs goes on for ever.
func embedsItself(t reflect.Type) bool { return t.Kind() == reflect.Struct && embedsAny(t, nil) }

func embedsAny(t reflect.Type, outer []reflect.Type) bool {
	if slices.Contains(outer, t) {
		return true
	}
	for field := range t.Fields() {
		if inner := inlined(field); inner != nil && embedsAny(inner, append(outer, t)) {
			return true
		}
	}
	return false
}

package typeinfo

import (
	"cmp"
	"reflect"
	"slices"
)

// A Field is an encoded field of a struct, or of a struct that is embedded in it.
type Field struct {
	Key       string // Key is the field's name in MessagePack.
	Path      string // Path is the field's name in Go, such as "Base.ID".
	Index     []int
	Type      reflect.Type
	OmitEmpty bool
}

// A Layout says which fields of a struct are encoded, and under which keys.
//
// It matches the library's layout wherever that loses nothing, so the fields of an embedded struct
// are inlined among the outer struct's. An embedded pointer is not inlined, since it may be nil.
// Nor is an embedded struct that has a shadowed field.
type Layout struct {
	Fields  []Field // Fields are written in this order.
	Aliases []Field // Aliases are other keys that the library may write. The first with a key wins.
	AsArray bool    // AsArray means that the values are written without their keys.

	libraryFields []Field // libraryFields are the fields as the library would write them.
	deviates      bool    // An embedded pointer makes Fields differ from libraryFields.
	taggedAsArray bool
	hasShadowed   bool
}

// LayoutOf returns the layout of struct t.
func LayoutOf(t reflect.Type) Layout {
	var l Layout
	var omitEmpty bool
	var direct []Field
	for field := range t.Fields() {
		tag := msgpackTag(field.Tag)
		if Msgpack.Writes(field) {
			key := cmp.Or(tag.Name, field.Name)
			direct = append(direct, Field{Key: key, Path: field.Name, Index: field.Index, Type: field.Type})
		} else if field.Name == optionsField {
			l.taggedAsArray = tag.HasOption("as_array") || tag.HasOption("asArray")
			omitEmpty = tag.HasOption("omitempty")
		}
	}

	var shadowed []Field
	isShadowed := func(f Field) bool { return hasKey(direct, f.Key) || hasKey(l.libraryFields, f.Key) }
	for _, f := range direct {
		field := t.Field(f.Index[0])
		tag := msgpackTag(field.Tag)
		f.OmitEmpty = omitEmpty || tag.HasOption("omitempty")
		if alias, ok := tag.Options["alias"]; ok {
			l.Aliases = append(l.Aliases, Field{Key: alias, Path: f.Path, Index: f.Index, Type: f.Type})
		}
		self := []Field{f}
		if !isInlined(field) {
			l.add(self, self, nil)
			continue
		}

		inner := LayoutOf(embeddedStruct(field))
		promoted := f.promote(inner.libraryFields)
		l.hasShadowed = l.hasShadowed || inner.hasShadowed
		switch {
		case slices.ContainsFunc(promoted, isShadowed):
			l.add(self, self, nil)
			l.hasShadowed = true
			shadowed = append(shadowed, promoted...)
		case f.Type.Kind() == reflect.Pointer || inner.deviates:
			l.add(self, promoted, promoted)
			l.deviates = true
		default:
			l.add(promoted, promoted, self)
		}
	}

	l.Aliases = append(l.Aliases, shadowed...)
	// If the two layouts differ, a reader could not tell the library's array from this codec's.
	l.AsArray = l.taggedAsArray && !l.deviates
	return l
}

func (l *Layout) add(fields, libraryFields, aliases []Field) {
	l.Fields = append(l.Fields, fields...)
	l.libraryFields = append(l.libraryFields, libraryFields...)
	l.Aliases = append(l.Aliases, aliases...)
}

// promote returns the fields of embedded struct f, with paths that start at the outer struct.
func (f Field) promote(fields []Field) []Field {
	fields = slices.Clone(fields)
	for i := range fields {
		fields[i].Path = f.Path + "." + fields[i].Path
		fields[i].Index = slices.Concat(f.Index, fields[i].Index)
	}
	return fields
}

func hasKey(fields []Field, key string) bool {
	return slices.ContainsFunc(fields, func(f Field) bool { return f.Key == key })
}

// embeddedStruct returns the struct whose fields the library would write in place of field, or nil.
func embeddedStruct(field reflect.StructField) reflect.Type {
	if !field.Anonymous || msgpackSkips(field.Tag) || msgpackTag(field.Tag).HasOption("noinline") {
		return nil
	}
	t := field.Type
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct || hasLibraryMarshaler(t) {
		return nil
	}
	return t
}

// isInlined reports whether field is an embedded struct whose fields count as the outer struct's.
func isInlined(field reflect.StructField) bool {
	t := embeddedStruct(field)
	return t != nil && !embedsItself(t) && EncodingOf(t) == ByFields
}

// embedsItself reports whether inlining t's embedded structs would never end.
func embedsItself(t reflect.Type) bool { return t.Kind() == reflect.Struct && embedsCycle(t, nil) }

func embedsCycle(t reflect.Type, enclosing []reflect.Type) bool {
	return slices.Contains(enclosing, t) || anyField(t, func(field reflect.StructField) bool {
		inner := embeddedStruct(field)
		return inner != nil && embedsCycle(inner, append(enclosing, t))
	})
}

// HasUnexportedData reports whether struct t has data that the Msgpack codec does not write.
func HasUnexportedData(t reflect.Type) bool {
	return anyField(t, func(field reflect.StructField) bool {
		if !isData(field) {
			return false
		}
		return !Msgpack.Writes(field) || isInlined(field) && HasUnexportedData(embeddedStruct(field))
	})
}

func isData(field reflect.StructField) bool {
	return !Ignored(field) && !IsHandle(field.Type) && field.Type.Size() > 0
}

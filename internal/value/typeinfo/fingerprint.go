package typeinfo

import (
	"fmt"
	"reflect"
	"strings"
)

// Fingerprint describes what an encoder sees of t: field names, tags and kinds. It includes a
// type's name only if the type has a marshaler. Entries in Redis carry a digest of the text, so the
// text for a type must never change.
func Fingerprint(t reflect.Type) string { return fingerprint(t, false) }

// DeepFingerprint is like Fingerprint, but also describes the unexported fields of structs that
// have a FallbackEncoding, since those often wrap one of the program's own types. Its text for a
// type must never change either.
func DeepFingerprint(t reflect.Type) string { return fingerprint(t, true) }

func fingerprint(t reflect.Type, deep bool) string {
	d := description{deep: deep, numbers: make(map[reflect.Type]int)}
	d.describe(t)
	return d.String()
}

type description struct {
	strings.Builder
	deep bool
	// numbers has the named composite types that have been described. Later mentions use the
	// number, since types that all refer to each other would otherwise take factorial time.
	numbers map[reflect.Type]int
}

func (d *description) describe(t reflect.Type) {
	if n, seen := d.numbers[t]; seen {
		fmt.Fprintf(d, "#%d", n)
		return
	}
	if Msgpack.HasMarshaler(t) || JSON.HasMarshaler(t) {
		// The type's parts are described too, since another codec may write them.
		d.WriteString("(" + t.Name() + ")")
	}
	if !hasParts(t) || t.Kind() == reflect.Interface {
		d.WriteString(t.Kind().String())
		return
	}
	if t.Name() != "" {
		d.numbers[t] = len(d.numbers) + 1
	}

	switch t.Kind() {
	case reflect.Struct:
		d.describeFields(t)
		return
	case reflect.Pointer:
		d.WriteString("*")
	case reflect.Slice:
		d.WriteString("[]")
	case reflect.Array:
		fmt.Fprintf(d, "[%d]", t.Len())
	case reflect.Map:
		d.WriteString("map[")
		d.describe(t.Key())
		d.WriteString("]")
	}
	d.describe(t.Elem())
}

func (d *description) describeFields(t reflect.Type) {
	d.WriteString("{")
	hasOwnEncoder := Standard(t) != nil || hasLibraryMarshaler(t)
	allFields := d.deep && !hasOwnEncoder && FallbackEncoding(t) != ByFields
	for field := range t.Fields() {
		visible := field.IsExported() || field.Anonymous || field.Name == optionsField
		if !visible && !allFields {
			continue
		}
		if field.Anonymous {
			d.WriteString("+")
		}
		d.WriteString(field.Name + " ")
		d.describe(field.Type)
		for _, key := range []string{"msgpack", "json"} {
			if tag := field.Tag.Get(key); tag != "" {
				fmt.Fprintf(d, " %s:%q", key, tag)
			}
		}
		d.WriteString(";")
	}
	d.WriteString("}")
}

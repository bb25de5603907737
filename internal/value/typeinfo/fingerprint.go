package typeinfo

import (
	"fmt"
	"reflect"
	"strings"
)

// Fingerprint describes what an encoder sees of t: field names, tags and kinds,
// but not the names of types, unless they encode themselves. Entries in Redis
// carry its digest, so its output for a type must never change.
func Fingerprint(t reflect.Type) string { return fingerprint(t, false) }

// DeepFingerprint is Fingerprint with the fields of structs that show none, and are
// written by methods that msgpack does not know. Such a struct often wraps a type of the
// program's own. Its output for a type must never change either.
func DeepFingerprint(t reflect.Type) string { return fingerprint(t, true) }

func fingerprint(t reflect.Type, deep bool) string {
	d := description{deep: deep, numbers: make(map[reflect.Type]int)}
	d.describe(t)
	return d.String()
}

type description struct {
	strings.Builder
	deep bool
	// A named type with parts is spelled out once, and by its number from then on.
	// Types that all refer to each other would otherwise take factorial time.
	numbers map[reflect.Type]int
}

func (d *description) describe(t reflect.Type) {
	if n, seen := d.numbers[t]; seen {
		fmt.Fprintf(d, "#%d", n)
		return
	}
	if Msgpack.opaque(t) || JSON.opaque(t) {
		// Its parts follow all the same: they may be what another codec writes.
		d.WriteString("(" + t.Name() + ")")
	}
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map, reflect.Struct:
		if t.Name() != "" {
			d.numbers[t] = len(d.numbers) + 1
		}
		d.describeParts(t)
	default:
		d.WriteString(t.Kind().String())
	}
}

func (d *description) describeParts(t reflect.Type) {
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
	hidden := d.deep && Standard(t) == nil && !marshalsItself(t) && LastResort(t) != ByFields
	for field := range t.Fields() {
		if !hidden && !field.IsExported() && !field.Anonymous && field.Name != optionsField {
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

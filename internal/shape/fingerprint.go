package shape

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// Fingerprint describes what an encoder sees of t: field names, tags and kinds,
// but not the names of types, unless they encode themselves. Entries in Redis
// carry its digest, so its output for a type must never change.
func Fingerprint(t reflect.Type) string {
	var b strings.Builder
	describe(&b, t, nil)
	return b.String()
}

func describe(b *strings.Builder, t reflect.Type, path []reflect.Type) {
	if i := slices.Index(path, t); i >= 0 {
		fmt.Fprintf(b, "^%d", len(path)-i)
		return
	}
	path = append(path, t)
	if Msgpack.opaque(t) || JSON.opaque(t) {
		b.WriteString("(" + t.Name() + ")")
		// Its fields may still be what one codec or another writes.
		if t.Kind() != reflect.Struct {
			return
		}
	}
	switch t.Kind() {
	case reflect.Pointer:
		b.WriteString("*")
	case reflect.Slice:
		b.WriteString("[]")
	case reflect.Array:
		fmt.Fprintf(b, "[%d]", t.Len())
	case reflect.Map:
		b.WriteString("map[")
		describe(b, t.Key(), path)
		b.WriteString("]")
	case reflect.Struct:
		describeFields(b, t, path)
		return
	default:
		b.WriteString(t.Kind().String())
		return
	}
	describe(b, t.Elem(), path)
}

func describeFields(b *strings.Builder, t reflect.Type, path []reflect.Type) {
	b.WriteString("{")
	for field := range t.Fields() {
		if !field.IsExported() && !field.Anonymous && field.Name != "_msgpack" {
			continue
		}
		if field.Anonymous {
			b.WriteString("+")
		}
		b.WriteString(field.Name + " ")
		describe(b, field.Type, path)
		for _, key := range []string{"msgpack", "json"} {
			if tag := field.Tag.Get(key); tag != "" {
				fmt.Fprintf(b, " %s:%q", key, tag)
			}
		}
		b.WriteString(";")
	}
	b.WriteString("}")
}

package keytext

import (
	"reflect"
	"strings"
)

// Verbatim is the key type of a tool that is given the texts of keys, whatever type they came from.
type Verbatim string

// Format describes how keys of type K become text, or returns "" for Verbatim. Two programs with
// the same key format give a key the same text, unless their KeyFuncs differ. A type's name and an
// integer's size do not count. Releases compare the format's digest, so it must never change.
func Format[K comparable](hasKeyFunc bool) string {
	t := reflect.TypeFor[K]()
	switch {
	case t == reflect.TypeFor[Verbatim]():
		return ""
	case !hasKeyFunc:
		return formatOf(t)
	case t.Kind() == reflect.Pointer:
		return "func " + formatOf(t.Elem())
	}
	return "func " + formatOf(t)
}

func formatOf(t reflect.Type) string {
	switch zero := reflect.Zero(t); {
	case zero.CanInt() || zero.CanUint():
		return "integer"
	case t.Kind() != reflect.Struct:
		return t.Kind().String()
	}
	var fields []string
	for _, field := range Fields(t) {
		fields = append(fields, field.Name+" "+formatOf(field.Type))
	}
	return "{" + strings.Join(fields, ",") + "}"
}

// Shape returns the names of a struct key's fields, in order, and "" for any other key. A key's
// text has only the fields' values, so its meaning changes if the fields are reordered. Entries in
// Redis carry the shape's digest, so the shape of a type must never change.
func Shape[K comparable]() string {
	t := reflect.TypeFor[K]()
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return shapeOf(t)
}

func shapeOf(t reflect.Type) string {
	if t.Kind() != reflect.Struct {
		return ""
	}
	var names []string
	for _, field := range Fields(t) {
		names = append(names, field.Name+shapeOf(field.Type))
	}
	return "{" + strings.Join(names, ",") + "}"
}

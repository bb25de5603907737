package keytext

import (
	"reflect"
	"strings"
)

// Verbatim is the key type of a tool that is given the texts of keys, whatever type they came from.
type Verbatim string

// Format describes how keys of type K become text, or returns "" for Verbatim. Two programs with
// one Spelling give a key the same text, unless their KeyFuncs differ. A type's name and an
// integer's size do not count. Releases compare its digest, so its output must never change.
func Format[K comparable](hasKeyFunc bool) string {
	t := reflect.TypeFor[K]()
	switch {
	case t == reflect.TypeFor[Verbatim]():
		return ""
	case !hasKeyFunc:
		return spellingOf(t)
	case t.Kind() == reflect.Pointer:
		return "func " + spellingOf(t.Elem())
	}
	return "func " + spellingOf(t)
}

func spellingOf(t reflect.Type) string {
	switch zero := reflect.Zero(t); {
	case zero.CanInt() || zero.CanUint():
		return "integer"
	case t.Kind() != reflect.Struct:
		return t.Kind().String()
	}
	var fields []string
	for field := range t.Fields() {
		if field.Name != "_" {
			fields = append(fields, field.Name+" "+spellingOf(field.Type))
		}
	}
	return "{" + strings.Join(fields, ",") + "}"
}

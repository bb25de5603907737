package keytext

import (
	"reflect"
	"strings"
)

// Shape returns the names of a struct key's fields, in order, and "" for another key.
// Text has their values alone, so it means something else when they change places.
// Entries in Redis carry its digest, so its output for a type must never change.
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
	for field := range t.Fields() {
		if field.Name != "_" {
			names = append(names, field.Name+shapeOf(field.Type))
		}
	}
	return "{" + strings.Join(names, ",") + "}"
}

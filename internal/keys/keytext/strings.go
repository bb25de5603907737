package keytext

import "reflect"

// maxStringDepth bounds the search of a key for strings, since its type may lead back to itself.
const maxStringDepth = 6

// HasString reports whether a key of type t can have a string in it.
func HasString(t reflect.Type) bool { return hasString(t, maxStringDepth) }

func hasString(t reflect.Type, depth int) bool {
	if depth == 0 {
		return false
	}
	switch t.Kind() {
	case reflect.String, reflect.Interface:
		return true
	case reflect.Pointer, reflect.Array, reflect.Slice:
		return hasString(t.Elem(), depth-1)
	case reflect.Struct:
		for field := range t.Fields() {
			if hasString(field.Type, depth-1) {
				return true
			}
		}
	}
	return false
}

// MapStrings returns key with each of its strings passed through change, and reports whether any
// came out different. It alters nothing that key points to.
func MapStrings[K comparable](key K, change func(string) string) (_ K, changed bool) {
	changed = mapStrings(reflect.ValueOf(&key).Elem(), change, maxStringDepth)
	return key, changed
}

// mapStrings applies change to the strings in v, in place. v must be addressable.
func mapStrings(v reflect.Value, change func(string) string, depth int) (changed bool) {
	if depth == 0 {
		return false
	}
	v = reflect.NewAt(v.Type(), v.Addr().UnsafePointer()).Elem() // This makes unexported fields settable.
	switch v.Kind() {
	case reflect.String:
		text := change(v.String())
		changed = text != v.String()
		v.SetString(text)
	case reflect.Struct:
		for i := range v.NumField() {
			changed = mapStrings(v.Field(i), change, depth-1) || changed
		}
	case reflect.Array:
		for i := range v.Len() {
			changed = mapStrings(v.Index(i), change, depth-1) || changed
		}
	case reflect.Pointer, reflect.Interface:
		changed = !v.IsNil() && mapStringsInCopy(v, change, depth-1)
	}
	return changed
}

// mapStringsInCopy makes the pointer or interface v refer to a changed copy of its value.
func mapStringsInCopy(v reflect.Value, change func(string) string, depth int) bool {
	duplicate := reflect.New(v.Elem().Type())
	duplicate.Elem().Set(v.Elem())
	if !mapStrings(duplicate.Elem(), change, depth) {
		return false
	}
	if v.Kind() == reflect.Pointer {
		v.Set(duplicate)
	} else {
		v.Set(duplicate.Elem())
	}
	return true
}

package typeinfo

import "reflect"

// Reaches reports whether t, or a type that its values lead to other than through an interface,
// passes a test.
func Reaches(t reflect.Type, test func(reflect.Type) bool) bool {
	return reaches(t, test, make(map[reflect.Type]bool))
}

func reaches(t reflect.Type, test func(reflect.Type) bool, seen map[reflect.Type]bool) bool {
	if seen[t] {
		return false
	}
	seen[t] = true
	if test(t) {
		return true
	}
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return reaches(t.Elem(), test, seen)
	case reflect.Struct:
		for field := range t.Fields() {
			if reaches(field.Type, test, seen) {
				return true
			}
		}
	}
	return false
}

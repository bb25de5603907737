// Package valuedump prints a value in full, so that tests can compare two values by their text. It
// shares no code with package diff, whose results those tests check.
package valuedump

import (
	"fmt"
	"math/big"
	"reflect"
	"slices"
	"strings"
	"time"
	"unsafe"
)

// Of returns the text of what pointer points to. The text includes unexported fields, but not
// addresses or monotonic clock readings. The value must have no cycle.
func Of(pointer any) string { return dump(reflect.ValueOf(pointer).Elem()) }

func dump(v reflect.Value) string {
	if v.CanAddr() {
		v = reflect.NewAt(v.Type(), unsafe.Pointer(v.UnsafeAddr())).Elem()
	} else {
		copied := reflect.New(v.Type()).Elem()
		copied.Set(v)
		v = copied
	}
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface, reflect.Slice, reflect.Map:
		if v.IsNil() {
			return "nil"
		}
	}

	var parts []string
	switch v.Kind() {
	case reflect.Pointer:
		return "&" + dump(v.Elem())
	case reflect.Interface:
		return fmt.Sprintf("%v(%s)", v.Elem().Type(), dump(v.Elem()))
	case reflect.Slice, reflect.Array:
		for _, elem := range v.Seq2() {
			parts = append(parts, dump(elem))
		}
	case reflect.Map:
		for key, elem := range v.Seq2() {
			parts = append(parts, dump(key)+":"+dump(elem))
		}
		slices.Sort(parts)
	case reflect.Struct:
		if t, ok := as[time.Time](v); ok {
			return fmt.Sprint(t.Format("2006-01-02 15:04:05.999999999 -07:00:00 MST "), t.Location(), t.Location() == time.UTC)
		}
		if n, ok := as[big.Int](v); ok {
			return n.String()
		}
		if f, ok := as[big.Float](v); ok {
			return fmt.Sprint(f.Text('p', 0), f.Prec())
		}
		for field, value := range v.Fields() {
			parts = append(parts, field.Name+":"+dump(value))
		}
	default:
		return fmt.Sprintf("%#v", v)
	}
	return "{" + strings.Join(parts, " ") + "}"
}

func as[T any](v reflect.Value) (*T, bool) {
	if !v.Type().ConvertibleTo(reflect.TypeFor[T]()) {
		return nil, false
	}
	return (*T)(v.Addr().UnsafePointer()), true
}

package typeinfo

import (
	"reflect"
	"unsafe"
)

// Addressable returns v, or a copy if v has no address.
func Addressable(v reflect.Value) reflect.Value {
	if v.CanAddr() {
		return v
	}
	place := reflect.New(v.Type()).Elem()
	place.Set(v)
	return place
}

// Opened lets an unexported field of an addressable struct be used like any other.
func Opened(field reflect.Value) reflect.Value {
	if field.CanInterface() {
		return field
	}
	return reflect.NewAt(field.Type(), unsafe.Pointer(field.UnsafeAddr())).Elem()
}

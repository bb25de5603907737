package shape

import (
	"encoding"
	"fmt"
	"reflect"

	"github.com/vmihailenco/msgpack/v5"
)

var unmarshalers = []reflect.Type{
	reflect.TypeFor[msgpack.CustomDecoder](), reflect.TypeFor[msgpack.Unmarshaler](),
	reflect.TypeFor[encoding.BinaryUnmarshaler](), reflect.TypeFor[encoding.TextUnmarshaler](),
}

// Check returns an error that names the part of t that cannot make the trip
// through MessagePack, and the unexported fields that are left behind.
func Check(t reflect.Type) (dropped []string, err error) {
	c := checker{seen: make(map[reflect.Type]bool)}
	err = c.check(t, t.String())
	return c.dropped, err
}

type checker struct {
	seen    map[reflect.Type]bool
	dropped []string
}

func (c *checker) check(t reflect.Type, path string) error {
	if c.seen[t] {
		return nil
	}
	c.seen[t] = true
	if Msgpack.opaque(t) {
		if !implementsAny(t, unmarshalers) {
			return fmt.Errorf("%s (%v) has a marshaler but no unmarshaler", path, t)
		}
		return nil
	}
	switch t.Kind() {
	case reflect.Func, reflect.Chan, reflect.Complex64, reflect.Complex128, reflect.Uintptr, reflect.UnsafePointer:
		return fmt.Errorf("%s is a %v, which cannot be encoded", path, t.Kind())
	case reflect.Interface:
		if t.NumMethod() > 0 {
			return fmt.Errorf("%s is the interface %v, which cannot be decoded", path, t)
		}
	case reflect.Pointer:
		return c.check(t.Elem(), path)
	case reflect.Slice, reflect.Array:
		return c.check(t.Elem(), path+"[]")
	case reflect.Map:
		if err := c.check(t.Key(), "a key of "+path); err != nil {
			return err
		}
		return c.check(t.Elem(), path+"[]")
	case reflect.Struct:
		return c.checkStruct(t, path)
	}
	return nil
}

func (c *checker) checkStruct(t reflect.Type, path string) error {
	var hidden []string
	written := 0
	for field := range t.Fields() {
		switch name := path + "." + field.Name; {
		case field.Tag.Get("msgpack") == "-" || field.Name == "_" || field.Name == "_msgpack":
		case !Msgpack.writes(field):
			hidden = append(hidden, name)
		case !field.IsExported() && field.Type.Kind() != reflect.Struct:
			return fmt.Errorf("%s is embedded and unexported, so it cannot be decoded", name)
		default:
			written++
			if err := c.check(field.Type, name); err != nil {
				return err
			}
		}
	}
	if written == 0 && len(hidden) > 0 {
		return fmt.Errorf("%s (%v) has only unexported fields, such as %s, and no marshaler", path, t, hidden[0])
	}
	c.dropped = append(c.dropped, hidden...)
	return nil
}

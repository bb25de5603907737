package shape

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
)

// Check returns an error that names the part of t that cannot make the trip
// through MessagePack, and the unexported fields that are left behind.
func Check(t reflect.Type) (dropped []string, err error) {
	c := checker{seen: make(map[place]bool)}
	err = c.check(place{t, true}, t.String())
	return c.dropped, err
}

// A place is a type where the encoder meets it.
type place struct {
	reflect.Type
	addressable bool // false for what a map holds directly
}

type checker struct {
	seen    map[place]bool
	dropped []string
}

func (c *checker) check(t place, path string) error {
	if c.seen[t] {
		return nil
	}
	c.seen[t] = true
	marshal, unmarshal := choose(t.Type, marshalers), choose(t.Type, unmarshalers)
	if marshal != nil {
		return c.checkMarshalers(t, path, marshal, unmarshal)
	}
	isText := t.Kind() == reflect.String || t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Uint8
	if unmarshal != nil && unmarshal.form != formMsgpack && !isText {
		return fmt.Errorf("%s (%v) has %s but no marshaler", path, t, unmarshal.name)
	}
	switch t.Kind() {
	case reflect.Func, reflect.Chan, reflect.Complex64, reflect.Complex128, reflect.Uintptr, reflect.UnsafePointer:
		return fmt.Errorf("%s is a %v, which cannot be encoded", path, t.Kind())
	case reflect.Interface:
		if t.NumMethod() > 0 {
			return fmt.Errorf("%s is the interface %v, which cannot be decoded", path, t)
		}
	case reflect.Pointer:
		return c.check(place{t.Elem(), true}, path)
	case reflect.Slice:
		return c.check(place{t.Elem(), true}, path+"[]")
	case reflect.Array:
		return c.check(place{t.Elem(), t.addressable}, path+"[]")
	case reflect.Map:
		return cmp.Or(c.check(place{t.Key(), false}, "a key of "+path), c.check(place{t.Elem(), false}, path+"[]"))
	case reflect.Struct:
		return c.checkStruct(t, path)
	}
	return nil
}

func (c *checker) checkMarshalers(t place, path string, marshal, unmarshal *method) error {
	switch {
	case unmarshal == nil:
		return fmt.Errorf("%s (%v) has %s but no unmarshaler", path, t, marshal.name)
	case marshal.form != unmarshal.form:
		return fmt.Errorf("%s (%v) would be written by %s but read by %s", path, t, marshal.name, unmarshal.name)
	case !t.addressable && !t.Implements(marshal.iface):
		return fmt.Errorf("%s (%v) is in a map, where its %s needs it to be a pointer", path, t, marshal.name)
	}
	return cmp.Or(c.checkPromoted(t.Type, path, marshal), c.checkPromoted(t.Type, path, unmarshal))
}

// checkPromoted refuses a struct that would pass for the field it embeds.
func (c *checker) checkPromoted(t reflect.Type, path string, m *method) error {
	embedded, ok := m.promotedFrom(t)
	if !ok {
		return nil
	}
	from := path + "." + embedded.Name
	for field := range t.Fields() {
		switch name := path + "." + field.Name; {
		case field.Name == embedded.Name || ignored(field):
		case Msgpack.writes(field):
			return fmt.Errorf("%s would be lost, since the %s of the embedded field %s stands for the whole struct", name, m.name, from)
		default:
			c.drop(name)
		}
	}
	if kind := embedded.Type.Kind(); m == choose(t, unmarshalers) && (kind == reflect.Pointer || kind == reflect.Interface) {
		return fmt.Errorf("%s is embedded, and its %s would be called while it is nil", from, m.name)
	}
	return c.checkPromoted(embedded.Type, from, m)
}

// ignored reports whether field is left out on purpose.
func ignored(field reflect.StructField) bool {
	return msgpackSkips(field.Tag) || field.Name == "_" || field.Name == "_msgpack"
}

func interned(field reflect.StructField) bool {
	_, options := msgpackTag(field.Tag)
	return slices.Contains(options, "intern")
}

func (c *checker) drop(names ...string) {
	for _, name := range names {
		if !slices.Contains(c.dropped, name) {
			c.dropped = append(c.dropped, name)
		}
	}
}

func (c *checker) checkStruct(t place, path string) error {
	if embedsItself(t.Type) {
		return fmt.Errorf("%s (%v) embeds itself", path, t)
	}
	var hidden []string
	written := 0
	for field := range t.Fields() {
		switch name := path + "." + field.Name; {
		case ignored(field):
		case !Msgpack.writes(field):
			hidden = append(hidden, name)
		case interned(field):
			return fmt.Errorf("%s has the msgpack option intern, which is not supported", name)
		case !field.IsExported() && (field.Type.Kind() != reflect.Struct || marshalsItself(field.Type)):
			return fmt.Errorf("%s is embedded and unexported, so it cannot be decoded", name)
		default:
			written++
			if err := c.check(place{field.Type, t.addressable}, name); err != nil {
				return err
			}
		}
	}
	if written == 0 && len(hidden) > 0 {
		return fmt.Errorf("%s (%v) has only unexported fields, such as %s, and no marshaler", path, t, hidden[0])
	}
	if _, clash := keysOf(t.Type); clash != "" {
		return fmt.Errorf("%s (%v) has two fields named %s, counting embedded ones, and one would be lost", path, t, clash)
	}
	c.drop(hidden...)
	return nil
}

// keysOf returns the names that msgpack writes t's fields under, and one that it
// would use twice. An embedded struct is inlined unless an earlier field has one of
// its names, and its own name is then taken too.
func keysOf(t reflect.Type) (keys []string, clash string) {
	taken := make(map[string]bool)
	isTaken := func(key string) bool { return taken[key] }
	for field := range t.Fields() {
		if !Msgpack.writes(field) {
			continue
		}
		name, options := msgpackTag(field.Tag)
		claims := []string{cmp.Or(name, field.Name)}
		written := claims
		if inner := inlined(field); inner != nil && !embedsItself(inner) {
			if innerKeys, _ := keysOf(inner); slices.Contains(options, "inline") || !slices.ContainsFunc(innerKeys, isTaken) {
				written, claims = innerKeys, append(claims, innerKeys...)
			}
		}
		for _, key := range claims {
			if taken[key] {
				return nil, key
			}
			taken[key] = true
		}
		keys = append(keys, written...)
	}
	return keys, ""
}

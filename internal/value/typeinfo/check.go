package typeinfo

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"
)

// A Report is what the Msgpack codec does to the values of a type that it takes.
type Report struct {
	Exact bool // nothing can change, whatever the value
	// Schema is what the type's entries depend on beyond its fingerprint, and is usually empty. It
	// names the unexported data, since an entry of a version without such a field says nothing of
	// it. It also names the structs whose text the msgpack library would misread.
	Schema string
}

// Check returns an error that names the part of t that cannot make the trip through
// the Msgpack codec.
func Check(t reflect.Type) (Report, error) {
	c := checker{seen: make(map[reflect.Type]bool), root: t.String(), Report: Report{Exact: true}}
	err := c.check(t, c.root)
	return c.Report, err
}

// showsAll reports whether the fields of struct t are sure to hold all of it, and to end.
func showsAll(t reflect.Type) bool {
	c := checker{seen: make(map[reflect.Type]bool), choosing: true, sureOf: t}
	return t.NumField() > 0 && c.checkFields(t, "") == nil && !c.hides
}

// wrapsPlainly reports whether the unexported fields of struct t can be encoded whole.
func wrapsPlainly(t reflect.Type) bool {
	c := checker{seen: make(map[reflect.Type]bool), choosing: true}
	for field := range t.Fields() {
		if !Ignored(field) && c.check(field.Type, "") != nil {
			return false
		}
	}
	return !c.hides
}

var errUnsure = errors.New("the type does not say what its values hold")

type checker struct {
	Report
	root  string // the start of every path
	hides bool   // it has met an unexported field, which the codec does not write
	seen  map[reflect.Type]bool
	// It works for FormOf, so it must not ask for the form of a type with methods,
	// which may lead back to the one in question.
	choosing bool
	sureOf   reflect.Type // see showsAll
}

func (c *checker) check(t reflect.Type, path string) error {
	if c.seen[t] {
		return nil
	}
	c.seen[t] = true
	switch {
	case c.sureOf != nil && (t == c.sureOf || Msgpack.traitsOf(t).unbounded):
		return errUnsure
	case c.choosing && marshalsItself(t):
		return c.checkMarshalers(t, path)
	case c.choosing && t.Kind() == reflect.Struct && LastResort(t) != ByFields:
		return nil
	}
	switch FormOf(t) {
	case ByKind:
		return c.checkKind(t, path)
	case ByFields:
		err := c.checkFields(t, path)
		if err != nil && IsMessage(t) && !errors.Is(err, errMessage) {
			err = fmt.Errorf("%w: %w", err, errMessage)
		}
		return err
	case ByText:
		c.Exact = false
		if unmarshal := choose(t, unmarshalers); unmarshal != nil && !unmarshal.is(formText) {
			c.addToSchema("text", path)
		}
	case ByLibrary:
		c.Exact = c.Exact && (t.PkgPath() == "" && isBytes(t) || t == reflect.TypeFor[time.Duration]())
		return c.checkForLibrary(t, path)
	}
	c.Exact = c.Exact && Standard(t) == Time
	return nil
}

// addToSchema leaves the type's own name out, so that renaming it keeps its entries.
func (c *checker) addToSchema(what, path string) {
	c.Schema += what + " " + strings.Replace(path, c.root, "", 1) + ";"
}

var errMessage = errors.New("it is in a protobuf message, so cache the message with the codec of package codec/protobuf")

func (c *checker) checkKind(t reflect.Type, path string) error {
	switch t.Kind() {
	case reflect.Func, reflect.Chan, reflect.Complex64, reflect.Complex128, reflect.Uintptr, reflect.UnsafePointer:
		return fmt.Errorf("%s is a %v, which cannot be encoded", path, t.Kind())
	case reflect.Interface:
		c.Exact = false
		if t.NumMethod() > 0 {
			return fmt.Errorf("%s is the interface %v, which cannot be decoded", path, t)
		}
	case reflect.Pointer:
		if isConnection(t) {
			return fmt.Errorf("%s is a connection (%v), which cannot be encoded", path, t)
		}
		return c.check(t.Elem(), path)
	case reflect.Slice, reflect.Array:
		return c.check(t.Elem(), path+"[]")
	case reflect.Map:
		c.Exact = c.Exact && !hasParts(t.Key()) // two keys could come back as one
		return cmp.Or(c.check(t.Key(), "a key of "+path), c.check(t.Elem(), path+"[]"))
	}
	return nil
}

func (c *checker) checkForLibrary(t reflect.Type, path string) error {
	unmarshal := choose(t, unmarshalers)
	isText := t.Kind() == reflect.String || t.Kind() == reflect.Slice && isBytes(t)
	switch {
	case marshalsItself(t):
		return c.checkMarshalers(t, path)
	case unmarshal != nil && !unmarshal.is(formMsgpack) && !isText:
		return fmt.Errorf("%s (%v) has %s but no marshaler", path, t, unmarshal.name)
	case isBytes(t) || unmarshal == nil && registered(t):
		return nil
	case t.Kind() == reflect.Struct:
		return c.checkFields(t, path)
	}
	return c.checkKind(t, path)
}

func (c *checker) checkMarshalers(t reflect.Type, path string) error {
	marshal := choose(t, marshalers)
	unmarshal := choose(t, unmarshalers)
	switch {
	case unmarshal == nil:
		return fmt.Errorf("%s (%v) has %s but no unmarshaler", path, t, marshal.name)
	case marshal.form != unmarshal.form:
		return fmt.Errorf("%s (%v) would be written by %s but read by %s", path, t, marshal.name, unmarshal.name)
	}
	return cmp.Or(c.checkPromoted(t, path, marshal), c.checkPromoted(t, path, unmarshal))
}

// checkPromoted refuses a struct that would pass for the field it embeds.
func (c *checker) checkPromoted(t reflect.Type, path string, m *method) error {
	embedded, ok := m.promotedFrom(t)
	if !ok {
		return nil
	}
	from := path + "." + embedded.Name
	for field := range t.Fields() {
		if field.Name != embedded.Name && Msgpack.Writes(field) {
			return fmt.Errorf("%s.%s would be lost, since the %s of the embedded field %s stands for the whole struct", path, field.Name, m.name, from)
		}
	}
	if kind := embedded.Type.Kind(); m == choose(t, unmarshalers) && (kind == reflect.Pointer || kind == reflect.Interface) {
		return fmt.Errorf("%s is embedded, and its %s would be called while it is nil", from, m.name)
	}
	return c.checkPromoted(embedded.Type, from, m)
}

func (c *checker) checkFields(t reflect.Type, path string) error {
	if embedsItself(t) {
		return fmt.Errorf("%s (%v) embeds itself", path, t)
	}
	var hidden []string
	var keys []string
	for field := range t.Fields() {
		name, tag := path+"."+field.Name, msgpackTag(field.Tag)
		key := cmp.Or(tag.Name, field.Name)
		switch {
		case c.sureOf != nil && msgpackSkips(field.Tag):
			return errUnsure
		case Ignored(field):
		case !Msgpack.Writes(field):
			hidden = append(hidden, name)
			c.hides = true
			if isData(field) {
				c.addToSchema("unexported", name)
			}
			c.Exact = c.Exact && IsLock(field.Type) && field.Type.Kind() != reflect.Pointer
		case tag.HasOption("intern"):
			return fmt.Errorf("%s has the msgpack option intern, which is not supported", name)
		case !field.IsExported() && (field.Type.Kind() != reflect.Struct || marshalsItself(field.Type) || FormOf(field.Type) != ByFields):
			return fmt.Errorf("%s is embedded and unexported, so it cannot be decoded", name)
		case slices.Contains(keys, key):
			return fmt.Errorf("%s (%v) has two fields named %s, and one would be lost", path, t, key)
		default:
			keys = append(keys, key)
			if err := c.check(field.Type, name); err != nil {
				return err
			}
		}
	}
	if len(keys) == 0 && len(hidden) > 0 && IsMessage(t) {
		return fmt.Errorf("%s (%v) has only unexported fields, such as %s", path, t, hidden[0])
	}
	return nil
}

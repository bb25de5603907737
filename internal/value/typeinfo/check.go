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

// A Report describes how the Msgpack codec treats a type that it accepts.
type Report struct {
	// Exact means that every value of the type decodes to an equal one.
	Exact bool
	// Schema is what the type's entries depend on beyond its fingerprint, and is usually empty. It
	// lists the fields with unexported data, since an entry written before such a field was added
	// would wrongly decode it as zero. It also lists the structs whose text the library would
	// misread. Its text for a type must never change.
	Schema string
}

// Check returns an error that names the first part of t that the Msgpack codec cannot encode and
// decode.
func Check(t reflect.Type) (Report, error) {
	c := checker{Report: Report{Exact: true}, root: t.String(), seen: make(map[reflect.Type]bool)}
	err := c.check(t, c.root)
	return c.Report, err
}

// fieldsCanReplaceText reports whether the fields of struct t can be written in place of its
// MarshalText: all of them, at every depth, must be encoded, and they must not be able to form a
// cycle.
func fieldsCanReplaceText(t reflect.Type) bool {
	c := checker{seen: make(map[reflect.Type]bool), choosingEncoding: true, textStruct: t}
	return t.NumField() > 0 && c.checkFields(t, "") == nil && !c.sawUnexported
}

// canEncodeUnexported reports whether each field of struct t can be encoded with nothing left out.
func canEncodeUnexported(t reflect.Type) bool {
	c := checker{seen: make(map[reflect.Type]bool), choosingEncoding: true}
	refused := anyField(t, func(field reflect.StructField) bool { return !Ignored(field) && c.check(field.Type, "") != nil })
	return !refused && !c.sawUnexported
}

var (
	errNeedsText = errors.New("the fields cannot replace the struct's text")
	errMessage   = errors.New("it is in a protobuf message, so cache the message with the codec of package codec/protobuf")
)

// A checker walks a type and the types inside it, each once.
type checker struct {
	Report
	root          string // root is the start of every path.
	seen          map[reflect.Type]bool
	sawUnexported bool

	// choosingEncoding means that EncodingOf is the caller. The checker then must not ask for the
	// Encoding of a type with marshalers, since that may lead back to the type being chosen for.
	choosingEncoding bool
	// textStruct is set by fieldsCanReplaceText to the struct that it is asked about.
	textStruct reflect.Type
}

func (c *checker) check(t reflect.Type, path string) error {
	if c.seen[t] {
		return nil
	}
	c.seen[t] = true

	switch {
	case c.textStruct != nil && (t == c.textStruct || Msgpack.summaryOf(t).unbounded):
		return errNeedsText
	case c.choosingEncoding && hasLibraryMarshaler(t):
		return c.checkMarshalers(t, path)
	case c.choosingEncoding && t.Kind() == reflect.Struct && FallbackEncoding(t) != ByFields:
		return nil
	}

	switch EncodingOf(t) {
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
		if unmarshal := unmarshalerOf(t); unmarshal != nil && !unmarshal.in(textFamily) {
			c.addToSchema("text", path)
		}
	case ByLibrary:
		isPlainBytes := t.PkgPath() == "" && isBytes(t)
		c.Exact = c.Exact && (isPlainBytes || t == reflect.TypeFor[time.Duration]())
		return c.checkForLibrary(t, path)
	}
	c.Exact = c.Exact && Standard(t) == Time
	return nil
}

// addToSchema omits the root type's name, so that renaming the type keeps its entries valid.
func (c *checker) addToSchema(what, path string) {
	c.Schema += what + " " + strings.Replace(path, c.root, "", 1) + ";"
}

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
		c.Exact = c.Exact && !hasParts(t.Key()) // Two composite keys could decode as one.
		return cmp.Or(c.check(t.Key(), "a key of "+path), c.check(t.Elem(), path+"[]"))
	}
	return nil
}

func (c *checker) checkForLibrary(t reflect.Type, path string) error {
	unmarshal := unmarshalerOf(t)
	// A string or a byte slice needs no marshaler, since it is already what an unmarshaler takes.
	isText := t.Kind() == reflect.String || t.Kind() == reflect.Slice && isBytes(t)
	switch {
	case hasLibraryMarshaler(t):
		return c.checkMarshalers(t, path)
	case unmarshal != nil && !unmarshal.in(msgpackFamily) && !isText:
		return fmt.Errorf("%s (%v) has %s but no marshaler", path, t, unmarshal.name)
	case isBytes(t), unmarshal == nil && hasRegisteredEncoder(t):
		return nil
	case t.Kind() == reflect.Struct:
		return c.checkFields(t, path)
	}
	return c.checkKind(t, path)
}

func (c *checker) checkMarshalers(t reflect.Type, path string) error {
	marshal, unmarshal := marshalerOf(t), unmarshalerOf(t)
	switch {
	case unmarshal == nil:
		return fmt.Errorf("%s (%v) has %s but no unmarshaler", path, t, marshal.name)
	case marshal.family != unmarshal.family:
		return fmt.Errorf("%s (%v) would be written by %s but read by %s", path, t, marshal.name, unmarshal.name)
	}
	return cmp.Or(c.checkPromoted(t, path, marshal), c.checkPromoted(t, path, unmarshal))
}

// checkPromoted refuses a struct that gets m from an embedded field, if m would lose the struct's
// other fields or be called on nil.
func (c *checker) checkPromoted(t reflect.Type, path string, m *method) error {
	embedded, ok := m.promotedFrom(t)
	if !ok {
		return nil
	}
	from := path + "." + embedded.Name
	for field := range t.Fields() {
		if field.Name != embedded.Name && Msgpack.Writes(field) {
			return fmt.Errorf("%s.%s would be lost, since the %s of the embedded field %s stands for the whole struct",
				path, field.Name, m.name, from)
		}
	}
	startsNil := embedded.Type.Kind() == reflect.Pointer || embedded.Type.Kind() == reflect.Interface
	if startsNil && m == unmarshalerOf(t) {
		return fmt.Errorf("%s is embedded, and its %s would be called while it is nil", from, m.name)
	}
	return c.checkPromoted(embedded.Type, from, m)
}

func (c *checker) checkFields(t reflect.Type, path string) error {
	if embedsItself(t) {
		return fmt.Errorf("%s (%v) embeds itself", path, t)
	}

	var unexported, keys []string
	for field := range t.Fields() {
		name, tag := path+"."+field.Name, msgpackTag(field.Tag)
		key := cmp.Or(tag.Name, field.Name)
		switch {
		case c.textStruct != nil && msgpackSkips(field.Tag):
			return errNeedsText
		case Ignored(field):
		case !Msgpack.Writes(field):
			unexported = append(unexported, name)
			c.sawUnexported = true
			if isData(field) {
				c.addToSchema("unexported", name)
			}
			isMutexValue := IsLock(field.Type) && field.Type.Kind() != reflect.Pointer
			c.Exact = c.Exact && isMutexValue
		case tag.HasOption("intern"):
			return fmt.Errorf("%s has the msgpack option intern, which is not supported", name)
		case !field.IsExported() && !isPlainStruct(field.Type):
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
	if len(keys) == 0 && len(unexported) > 0 && IsMessage(t) {
		return fmt.Errorf("%s (%v) has only unexported fields, such as %s", path, t, unexported[0])
	}
	return nil
}

func isPlainStruct(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && !hasLibraryMarshaler(t) && EncodingOf(t) == ByFields
}

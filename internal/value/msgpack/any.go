package msgpack

import (
	"reflect"

	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/corral/corral/internal/value/typeinfo"
)

var (
	anyList = reflect.TypeFor[[]any]()
	anyMap  = reflect.TypeFor[map[string]any]()
)

// typePrefix returns the bytes that precede a value to give its Go type. Together they are an array
// of two elements: an ExtType extension with the name, and the value.
func typePrefix(name string) []byte {
	id := int8(ExtType)
	return append([]byte{msgpcode.FixedArrayLow | 2, msgpcode.Ext8, byte(len(name)), byte(id)}, name...)
}

// isSelfDescribing reports whether the MessagePack type of v determines its Go type.
func isSelfDescribing(v reflect.Value) bool {
	switch t := v.Type(); t.Kind() {
	case reflect.Slice, reflect.Map:
		isDefault := t == anyList || t == anyMap || t == reflect.TypeFor[[]byte]()
		return isDefault && !v.IsNil()
	case reflect.Bool, reflect.String, reflect.Float32, reflect.Float64,
		reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64,
		reflect.Uint8, reflect.Uint16, reflect.Uint32, reflect.Uint64:
		return t.PkgPath() == ""
	default:
		return t == typeinfo.Time
	}
}

// writeAny writes the value in an interface, after a typePrefix unless it is self-describing. A
// type that has no portable name gets no prefix, and so decodes as another type.
func writeAny(e *encoder, v reflect.Value) error {
	if v.IsNil() {
		return e.EncodeNil()
	}
	v = v.Elem()
	if !isSelfDescribing(v) {
		if named := nameType(v.Type()); named != nil {
			if err := e.writeRaw(named.prefix); err != nil {
				return err
			}
			return e.write(named.coder, typeinfo.Addressable(v))
		}
		// A registered extension keeps its type, so the library must write even a zero struct,
		// which the type's coder would write as nil.
		if held := reflect.Indirect(v); held.IsValid() && typeinfo.EncodingOf(held.Type()) == typeinfo.ByLibrary {
			return writeByLibrary(e, typeinfo.Addressable(held))
		}
	}
	return e.write(coderOf(v.Type()), typeinfo.Addressable(v))
}

func readAny(d *decoder, v reflect.Value) error {
	switch first := d.peek(); {
	case isMap(first):
		return readUntyped(d, v, anyMap)
	case isArray(first):
		if d.skip(pointerToNil) { // This is a field of a struct that is being read as a map.
			return d.Skip()
		}
		name, hasName := d.readTypePrefix()
		if !hasName {
			return readUntyped(d, v, anyList)
		}
		named, err := typeNamed(name)
		if err != nil {
			return err
		}
		return readAs(d, v, named.Type, named.coder)
	case d.atZonedTime():
		return readAs(d, v, typeinfo.Time, coderOf(typeinfo.Time))
	}

	held, err := d.DecodeInterface()
	if err == nil && held != nil {
		v.Set(reflect.ValueOf(held))
	}
	return err
}

// readUntyped reads a map or an array that has no typePrefix into interface v, as a t.
func readUntyped(d *decoder, v reflect.Value, t reflect.Type) error {
	if d.unchecked { // The writer may have encoded a struct this way.
		return ErrUnchecked
	}
	return readAs(d, v, t, coderOf(t))
}

// readAs reads a t into interface v.
func readAs(d *decoder, v reflect.Value, t reflect.Type, c *coder) error {
	held := reflect.New(t).Elem()
	err := d.read(c, held)
	v.Set(held)
	return err
}

// readTypePrefix consumes a typePrefix, if one is next, and returns its name.
func (d *decoder) readTypePrefix() (name []byte, ok bool) {
	if d.peek() != msgpcode.FixedArrayLow|2 {
		return nil, false
	}
	d.in.pos++
	if name, ok = d.readExtension(ExtType); !ok {
		d.in.pos--
	}
	return name, ok
}

func (d *decoder) atZonedTime() bool {
	start := d.in.pos
	_, ok := d.readExtension(ExtTime)
	d.in.pos = start
	return ok
}

// interfaceOnlyCoders are for the basic types that the codec accepts only inside an interface.
var interfaceOnlyCoders = map[reflect.Type]*coder{
	reflect.TypeFor[complex64]():  &complexCoder,
	reflect.TypeFor[complex128](): &complexCoder,
	reflect.TypeFor[uintptr](): {
		func(e *encoder, v reflect.Value) error { return e.EncodeUint(v.Uint()) },
		func(d *decoder, v reflect.Value) error {
			n, err := d.DecodeUint64()
			v.SetUint(n)
			return err
		},
	},
}

var complexCoder = coder{
	func(e *encoder, v reflect.Value) error {
		return e.Encode([2]float64{real(v.Complex()), imag(v.Complex())})
	},
	func(d *decoder, v reflect.Value) error {
		var parts [2]float64
		err := d.Decode(&parts)
		v.SetComplex(complex(parts[0], parts[1]))
		return err
	},
}

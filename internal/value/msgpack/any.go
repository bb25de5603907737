package msgpack

import (
	"reflect"

	vmsgpack "github.com/vmihailenco/msgpack/v5"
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
	if name := d.readTypePrefix(); name != nil {
		if string(name) == "*" { // This pointerToNil is a field of a struct that is being read as a map.
			return d.Skip()
		}
		named, err := typeNamed(name)
		if err != nil {
			return err
		}
		return readAs(d, v, named.Type, named.coder)
	}

	zonedTime, _ := d.peekExtension(ExtTime)
	switch first := d.peek(); {
	case d.unchecked && (isMap(first) || isArray(first)): // The writer may have encoded a struct this way.
		return ErrUnchecked
	case isMap(first):
		return readAs(d, v, anyMap, coderOf(anyMap))
	case isArray(first):
		return readAs(d, v, anyList, coderOf(anyList))
	case zonedTime != nil:
		return readAs(d, v, typeinfo.Time, coderOf(typeinfo.Time))
	}

	held, err := d.DecodeInterface()
	if err == nil && held != nil {
		v.Set(reflect.ValueOf(held))
	}
	return err
}

func readAs(d *decoder, v reflect.Value, t reflect.Type, c *coder) error {
	held := reflect.New(t).Elem()
	err := d.read(c, held)
	v.Set(held)
	return err
}

// readTypePrefix consumes a typePrefix and returns its name, or returns nil if none is next.
func (d *decoder) readTypePrefix() []byte {
	if d.peek() != msgpcode.FixedArrayLow|2 {
		return nil
	}
	d.in.pos++
	name, end := d.peekExtension(ExtType)
	if name == nil {
		d.in.pos--
		return nil
	}
	d.in.pos = end
	return name
}

// interfaceOnlyCoders are for the basic types that the codec accepts only inside an interface.
var interfaceOnlyCoders = map[reflect.Type]*coder{
	reflect.TypeFor[complex64]():  &complexCoder,
	reflect.TypeFor[complex128](): &complexCoder,
	reflect.TypeFor[uintptr](): {
		func(e *encoder, v reflect.Value) error { return e.EncodeUint(v.Uint()) },
		scalarCoder((*vmsgpack.Decoder).DecodeUint64, reflect.Value.SetUint).read,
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

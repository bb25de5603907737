package msgpack

import (
	"reflect"

	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/corral/corral/internal/value/typeinfo"
)

// What an interface holds is written bare if MessagePack's own types tell its Go type, and
// else as a pair of its type's name and itself. A type with no such name is written bare
// too, and comes back as another.

var (
	anyList = reflect.TypeFor[[]any]()
	anyMap  = reflect.TypeFor[map[string]any]()
)

// typePair returns the start of a pair.
func typePair(name string) []byte {
	id := int8(extType)
	return append([]byte{msgpcode.FixedArrayLow | 2, msgpcode.Ext8, byte(len(name)), byte(id)}, name...)
}

func tellsItsType(v reflect.Value) bool {
	switch t := v.Type(); t.Kind() {
	case reflect.Slice, reflect.Map:
		return (t == anyList || t == anyMap || t == reflect.TypeFor[[]byte]()) && !v.IsNil()
	case reflect.Bool, reflect.String, reflect.Float32, reflect.Float64,
		reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64, reflect.Uint8, reflect.Uint16, reflect.Uint32, reflect.Uint64:
		return t.PkgPath() == ""
	default:
		return t == typeinfo.Time
	}
}

func writeAny(e *encoder, v reflect.Value) error {
	if v.IsNil() {
		return e.EncodeNil()
	}
	v = v.Elem()
	if !tellsItsType(v) {
		if named := nameType(v.Type()); named != nil {
			if err := e.raw(named.pair); err != nil {
				return err
			}
			return e.write(named.coder, typeinfo.Addressable(v))
		}
		// Even if it is zero: as a registered extension it would keep its type.
		if held := reflect.Indirect(v); held.IsValid() && typeinfo.FormOf(held.Type()) == typeinfo.ByLibrary {
			return writeByLibrary(e, typeinfo.Addressable(held))
		}
	}
	return e.write(coderOf(v.Type()), typeinfo.Addressable(v))
}

func readAny(d *decoder, v reflect.Value) error {
	var t reflect.Type
	var c *coder
	switch first := d.peek(); {
	case isMap(first):
		t = anyMap
	case isArray(first):
		if d.skip(pointerToNil) { // in a struct, which is being read as a map
			return d.Skip()
		}
		t = anyList
		if name, ok := d.typeName(); ok {
			named, err := typeNamed(name)
			if err != nil {
				return err
			}
			t, c = named.Type, named.coder
		}
	case d.atZonedTime():
		t = typeinfo.Time
	default:
		x, err := d.DecodeInterface()
		if err == nil && x != nil {
			v.Set(reflect.ValueOf(x))
		}
		return err
	}
	if c == nil {
		if d.unchecked && t != typeinfo.Time { // A struct was written as such a map or list too.
			return ErrUnchecked
		}
		c = coderOf(t)
	}
	x := reflect.New(t).Elem()
	err := d.read(c, x)
	v.Set(x)
	return err
}

// typeName steps into a pair, if the next value is one.
func (d *decoder) typeName() (name []byte, ok bool) {
	if d.peek() != msgpcode.FixedArrayLow|2 {
		return nil, false
	}
	d.in.at++
	if name, ok = d.extension(extType); !ok {
		d.in.at--
	}
	return name, ok
}

func (d *decoder) atZonedTime() bool {
	at := d.in.at
	_, ok := d.extension(extTime)
	d.in.at = at
	return ok
}

// basicCoders are for the basic types that are taken in an interface alone.
var basicCoders = map[reflect.Type]*coder{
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

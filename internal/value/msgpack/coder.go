package msgpack

import (
	"fmt"
	"reflect"

	vmsgpack "github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/corral/corral/internal/value/typeinfo"
)

// A coder writes and reads addressable values of one type.
//
// read is never called for a MessagePack nil, which decoder.read handles. If the data does not
// start as write's output would, the library may have written it, so read passes it to the library.
type coder struct {
	write func(e *encoder, v reflect.Value) error
	read  func(d *decoder, v reflect.Value) error
}

var coders typeinfo.Memo[reflect.Type, *coder]

func coderOf(t reflect.Type) *coder {
	return coders.Get(t, func(t reflect.Type) *coder { return make(builder).coder(t) })
}

// A builder holds the coders of one type and of the types inside it. A recursive type refers to its
// own coder before that is filled in, so none may be published until the outermost is complete.
type builder map[reflect.Type]*coder

func (b builder) coder(t reflect.Type) *coder {
	if b[t] == nil {
		c := new(coder)
		b[t] = c
		*c = b.build(t)
	}
	return b[t]
}

func (b builder) build(t reflect.Type) coder {
	if typeinfo.Msgpack.Endless(t) { // The library would overflow the stack on such a type.
		err := fmt.Errorf("codec: %v holds a cyclic type, which embeds itself", t)
		return coder{
			write: func(*encoder, reflect.Value) error { return err },
			read:  func(*decoder, reflect.Value) error { return err },
		}
	}

	switch typeinfo.EncodingOf(t) {
	case typeinfo.ByKind:
		return b.kindCoder(t)
	case typeinfo.ByFields:
		return b.structCoder(t)
	case typeinfo.ByText:
		return b.textStructCoder(t)
	case typeinfo.ByUnexported:
		return b.wrapperCoder(t)
	case typeinfo.AsStandard:
		return standardCoder(typeinfo.Standard(t))
	case typeinfo.ByGob:
		return guardMarshaler(t, gobCoder)
	case typeinfo.ByJSON:
		return guardMarshaler(t, jsonCoder)
	case typeinfo.BySQL:
		return guardMarshaler(t, coder{writeValuer, readScanner})
	}
	return guardMarshaler(t, libraryCoder)
}

func (b builder) kindCoder(t reflect.Type) coder {
	switch t.Kind() {
	case reflect.Pointer:
		return pointerCoder(b.coder(t.Elem()))
	case reflect.Slice, reflect.Array:
		return listCoder(b.coder(t.Elem()))
	case reflect.Map:
		return mapCoder(b.coder(t.Key()), b.coder(t.Elem()))
	case reflect.Interface:
		if t.NumMethod() > 0 {
			return libraryCoder
		}
		return coder{writeAny, readAny}
	case reflect.String:
		return coder{writeScalar, readString}
	case reflect.Bool:
		return scalarCoder((*vmsgpack.Decoder).DecodeBool, reflect.Value.SetBool)
	case reflect.Int, reflect.Int32, reflect.Int64:
		return scalarCoder((*vmsgpack.Decoder).DecodeInt64, reflect.Value.SetInt)
	case reflect.Uint64:
		return scalarCoder((*vmsgpack.Decoder).DecodeUint64, reflect.Value.SetUint)
	case reflect.Float64:
		return scalarCoder((*vmsgpack.Decoder).DecodeFloat64, reflect.Value.SetFloat)
	}
	return coder{writeScalar, readByLibrary}
}

func writeScalar(e *encoder, v reflect.Value) error { return e.EncodeValue(v) }

func readByLibrary(d *decoder, v reflect.Value) error { return d.DecodeValue(v) }

// scalarCoder calls decode directly, which saves the library's look-up of a decoder for the type.
func scalarCoder[T any](decode func(*vmsgpack.Decoder) (T, error), set func(reflect.Value, T)) coder {
	return coder{writeScalar, func(d *decoder, v reflect.Value) error {
		x, err := decode(d.Decoder)
		set(v, x)
		return err
	}}
}

// readString copies a short string straight from the input, which saves a fifth of BenchmarkDecode.
func readString(d *decoder, v reflect.Value) error {
	in := &d.in
	var start, size int
	switch first := d.peek(); {
	case msgpcode.IsFixedString(first):
		start, size = in.pos+1, int(first&msgpcode.FixedStrMask)
	case first == msgpcode.Str8:
		start, size = in.pos+2, int(in.data[in.pos+1])
	default:
		return d.DecodeValue(v)
	}
	in.pos = start + size
	v.SetString(string(in.data[start:in.pos]))
	return nil
}

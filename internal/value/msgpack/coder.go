package msgpack

import (
	"fmt"
	"reflect"
	"sync"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/corral/corral/internal/value/typeinfo"
)

// A coder writes and reads the values of one type, which are addressable. read is not
// given nil. Where the bytes do not begin as write's would, they may be what the library
// made of the type, and read leaves them to it.
type coder struct {
	write func(e *encoder, v reflect.Value) error
	read  func(d *decoder, v reflect.Value) error
}

var coders sync.Map // reflect.Type to *coder

func coderOf(t reflect.Type) *coder {
	known, ok := coders.Load(t)
	if !ok {
		known, _ = coders.LoadOrStore(t, make(maker).coder(t))
	}
	return known.(*coder)
}

// A maker has the coders of the types met so far. Those of types that lead back to
// themselves are not yet filled in, and must not be shared before the first one is.
type maker map[reflect.Type]*coder

func (m maker) coder(t reflect.Type) *coder {
	c := m[t]
	if c == nil {
		c = new(coder)
		m[t] = c
		*c = m.choose(t)
	}
	return c
}

func (m maker) choose(t reflect.Type) coder {
	if typeinfo.Msgpack.Endless(t) { // the library, given any part of it, would overflow the stack
		return refusing(fmt.Errorf("codec: %v holds a cyclic type, which embeds itself", t))
	}
	switch typeinfo.FormOf(t) {
	case typeinfo.ByKind:
		return m.ofKind(t)
	case typeinfo.ByFields:
		return m.ofStruct(t)
	case typeinfo.ByText:
		return m.ofText(t)
	case typeinfo.ByContents:
		return m.ofWrapper(t)
	case typeinfo.AsStandard:
		return ofStandard(typeinfo.Standard(t))
	case typeinfo.ByGob:
		return byMethods(t, gobCoder)
	case typeinfo.ByJSON:
		return byMethods(t, jsonCoder)
	case typeinfo.BySQL:
		return byMethods(t, coder{writeValuer, readScanner})
	}
	return byMethods(t, libraryCoder)
}

func refusing(err error) coder {
	return coder{func(*encoder, reflect.Value) error { return err }, func(*decoder, reflect.Value) error { return err }}
}

func (m maker) ofKind(t reflect.Type) coder {
	switch t.Kind() {
	case reflect.Pointer:
		return ofPointer(m.coder(t.Elem()))
	case reflect.Slice, reflect.Array:
		return ofList(m.coder(t.Elem()))
	case reflect.Map:
		return ofMap(m.coder(t.Key()), m.coder(t.Elem()))
	case reflect.Interface:
		if t.NumMethod() > 0 {
			return libraryCoder
		}
		return coder{writeAny, readAny}
	case reflect.String:
		return coder{writeScalar, readString}
	case reflect.Bool:
		return scalar((*msgpack.Decoder).DecodeBool, reflect.Value.SetBool)
	case reflect.Int, reflect.Int32, reflect.Int64:
		return scalar((*msgpack.Decoder).DecodeInt64, reflect.Value.SetInt)
	case reflect.Uint64:
		return scalar((*msgpack.Decoder).DecodeUint64, reflect.Value.SetUint)
	case reflect.Float64:
		return scalar((*msgpack.Decoder).DecodeFloat64, reflect.Value.SetFloat)
	}
	return coder{writeScalar, readByLibrary}
}

func writeScalar(e *encoder, v reflect.Value) error { return e.EncodeValue(v) }

func readByLibrary(d *decoder, v reflect.Value) error { return d.DecodeValue(v) }

// scalar reads one of the usual types without the library's look-up.
func scalar[T any](decode func(*msgpack.Decoder) (T, error), set func(reflect.Value, T)) coder {
	return coder{writeScalar, func(d *decoder, v reflect.Value) error {
		x, err := decode(d.Decoder)
		set(v, x)
		return err
	}}
}

func readString(d *decoder, v reflect.Value) error {
	s := &d.in
	var start, size int
	switch first := d.peek(); {
	case msgpcode.IsFixedString(first):
		start, size = s.at+1, int(first&msgpcode.FixedStrMask)
	case first == msgpcode.Str8:
		start, size = s.at+2, int(s.data[s.at+1])
	default:
		return d.DecodeValue(v)
	}
	s.at = start + size
	v.SetString(string(s.data[start:s.at]))
	return nil
}

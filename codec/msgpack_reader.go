package codec

import (
	"bytes"
	"errors"
	"reflect"
	"sync"
	"time"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/corral/corral/internal/shape"
)

// A reader decodes the next value into v, which is zero. The library looks up each
// type and each field's name as it meets them; a reader is made once for its type,
// and expects what the encoder writes. It leaves anything else to the library.
// The data has been scanned, so its lengths can be trusted.
type reader func(d *decoder, v reflect.Value) error

// errOtherFields makes the library decode the whole value afresh.
var errOtherFields = errors.New("codec: a struct has other fields, or has them in another order")

var readers sync.Map // a pointer type to the reader of what it points to

// readerOf returns the reader for a pointer type, or nil if the type has no end.
func readerOf(pointer reflect.Type) reader {
	known, ok := readers.Load(pointer)
	if !ok {
		var read reader
		if !shape.Msgpack.Endless(pointer) {
			read = newReader(pointer.Elem(), make(map[reflect.Type]reader))
		}
		known, _ = readers.LoadOrStore(pointer, read)
	}
	return known.(reader)
}

func byLibrary(d *decoder, v reflect.Value) error { return d.DecodeValue(v) }

// leaves are exact types: one that is defined from them may decode itself.
var leaves = map[reflect.Type]reader{
	reflect.TypeFor[string]():    readString,
	reflect.TypeFor[time.Time](): readTime,
	reflect.TypeFor[bool]():      leaf((*msgpack.Decoder).DecodeBool, reflect.Value.SetBool),
	reflect.TypeFor[int]():       leaf((*msgpack.Decoder).DecodeInt64, reflect.Value.SetInt),
	reflect.TypeFor[int32]():     leaf((*msgpack.Decoder).DecodeInt64, reflect.Value.SetInt),
	reflect.TypeFor[int64]():     leaf((*msgpack.Decoder).DecodeInt64, reflect.Value.SetInt),
	reflect.TypeFor[uint64]():    leaf((*msgpack.Decoder).DecodeUint64, reflect.Value.SetUint),
	reflect.TypeFor[float64]():   leaf((*msgpack.Decoder).DecodeFloat64, reflect.Value.SetFloat),
}

func leaf[T any](decode func(*msgpack.Decoder) (T, error), set func(reflect.Value, T)) reader {
	return func(d *decoder, v reflect.Value) error {
		x, err := decode(d.Decoder)
		set(v, x)
		return err
	}
}

// newReader makes t's reader. made has those of the structs met so far.
func newReader(t reflect.Type, made map[reflect.Type]reader) reader {
	if read := leaves[t]; read != nil {
		return read
	}
	if read := made[t]; read != nil {
		return read
	}
	switch unnamed := t.Name() == ""; {
	case t.Kind() == reflect.Struct:
		if fields, ok := shape.PlainFields(t); ok {
			made[t] = byLibrary // for the fields that lead back to t
			made[t] = structReader(fields, made)
			return made[t]
		}
	case t.Kind() == reflect.Slice && unnamed && t.Elem().Kind() != reflect.Uint8:
		return sliceReader(newReader(t.Elem(), made))
	case t.Kind() == reflect.Pointer && unnamed && t.Elem().Kind() == reflect.Struct:
		if _, ok := shape.PlainFields(t.Elem()); ok {
			return pointerReader(newReader(t.Elem(), made))
		}
	}
	return byLibrary
}

func readString(d *decoder, v reflect.Value) error {
	s := &d.source
	var start, size int
	switch first := s.data[s.at]; {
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

func readTime(d *decoder, v reflect.Value) (err error) {
	const timestamp = 0xff // the extension's type
	if next := d.source.rest(); next[0] != msgpcode.FixExt4 && next[0] != msgpcode.FixExt8 || next[1] != timestamp {
		return d.DecodeValue(v)
	}
	*v.Addr().Interface().(*time.Time), err = d.DecodeTime()
	return err
}

func structReader(fields []shape.Field, made map[reflect.Type]reader) reader {
	keys, reads := make([][]byte, len(fields)), make([]reader, len(fields))
	for i, field := range fields {
		keys[i], _ = msgpack.Marshal(field.Key) // a string cannot fail
		reads[i] = newReader(field.Type, made)
	}
	return func(d *decoder, v reflect.Value) error {
		s := &d.source
		if first := s.data[s.at]; !msgpcode.IsFixedMap(first) && first != msgpcode.Map16 {
			return d.DecodeValue(v)
		}
		left, err := d.DecodeMapLen()
		for i := 0; i < len(fields) && left > 0 && err == nil; i++ {
			if bytes.HasPrefix(s.rest(), keys[i]) { // else it was empty, and omitted
				s.at, left = s.at+len(keys[i]), left-1
				err = reads[i](d, v.Field(fields[i].Index))
			}
		}
		if left > 0 && err == nil {
			return errOtherFields
		}
		return err
	}
}

func sliceReader(read reader) reader {
	return func(d *decoder, v reflect.Value) error {
		n, err := d.DecodeArrayLen()
		if n == 0 {
			v.Set(reflect.MakeSlice(v.Type(), 0, 0))
		} else if n > 0 {
			v.Grow(n)
			v.SetLen(n)
			v.SetCap(n) // callers share the slice, and must not append into it
		}
		for i := 0; i < n && err == nil; i++ {
			err = read(d, v.Index(i))
		}
		return err
	}
}

func pointerReader(read reader) reader {
	return func(d *decoder, v reflect.Value) error {
		if d.source.rest()[0] == msgpcode.Nil {
			return d.DecodeNil()
		}
		v.Set(reflect.New(v.Type().Elem()))
		return read(d, v.Elem())
	}
}

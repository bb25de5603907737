package msgpack

import (
	"bytes"
	"errors"
	"reflect"
	"slices"

	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/corral/corral/internal/value/typeinfo"
)

// pointerToNil is written before a pointer's target if the target is encoded as nil. A pointer is
// otherwise written as its target alone, and would then be mistaken for a nil pointer.
var pointerToNil = typePrefix("*")

func pointerCoder(elem *coder) coder {
	write := func(e *encoder, v reflect.Value) error {
		if v.IsNil() {
			return e.EncodeNil()
		}
		start := len(e.buf)
		err := e.write(elem, v.Elem())
		written := e.buf[start:]
		if bytes.Equal(written, []byte{msgpcode.Nil}) || bytes.HasPrefix(written, pointerToNil) {
			e.buf = slices.Insert(e.buf, start, pointerToNil...)
		}
		return err
	}
	read := func(d *decoder, v reflect.Value) error {
		d.skip(pointerToNil)
		v.Set(reflect.New(v.Type().Elem()))
		return d.read(elem, v.Elem())
	}
	return coder{write, read}
}

var errLongArray = errors.New("codec: the data has more elements than its array")

// listCoder returns the coder of a slice or an array.
func listCoder(elem *coder) coder {
	write := func(e *encoder, v reflect.Value) error {
		if v.Kind() == reflect.Slice && v.IsNil() {
			return e.EncodeNil()
		}
		err := e.EncodeArrayLen(v.Len())
		for i := 0; i < v.Len() && err == nil; i++ {
			err = e.write(elem, v.Index(i))
		}
		return typeinfo.PrefixPath("[]", err)
	}
	read := func(d *decoder, v reflect.Value) error {
		n, err := d.DecodeArrayLen()
		switch {
		case err != nil:
		case v.Kind() == reflect.Array:
			if n > v.Len() {
				err = errLongArray
			}
		case n == 0:
			v.Set(reflect.MakeSlice(v.Type(), 0, 0))
		default:
			v.Grow(n)
			v.SetLen(n)
			v.SetCap(n) // Callers may share the slice, so an append must not write into it.
		}
		for i := 0; i < n && err == nil; i++ {
			err = d.read(elem, v.Index(i))
		}
		return typeinfo.PrefixPath("[]", err)
	}
	return coder{write, read}
}

func mapCoder(keyCoder, elemCoder *coder) coder {
	write := func(e *encoder, v reflect.Value) error {
		if v.IsNil() {
			return e.EncodeNil()
		}
		err := e.EncodeMapLen(v.Len())
		wasInKey := e.inKey
		for it := v.MapRange(); err == nil && it.Next(); {
			e.inKey = true
			err = e.write(keyCoder, typeinfo.Addressable(it.Key()))
			e.inKey = wasInKey
			if err == nil {
				err = e.write(elemCoder, typeinfo.Addressable(it.Value()))
			}
		}
		return typeinfo.PrefixPath("[]", err)
	}
	read := func(d *decoder, v reflect.Value) error {
		n, err := d.DecodeMapLen()
		if err != nil {
			return err
		}
		v.Set(reflect.MakeMapWithSize(v.Type(), n))
		key := reflect.New(v.Type().Key()).Elem()
		elem := reflect.New(v.Type().Elem()).Elem()
		wasInKey := d.inKey
		for ; n > 0 && err == nil; n-- {
			key.SetZero()
			elem.SetZero()
			d.inKey = true
			err = d.read(keyCoder, key)
			d.inKey = wasInKey
			if err == nil {
				err = d.read(elemCoder, elem)
				v.SetMapIndex(key, elem)
			}
		}
		return typeinfo.PrefixPath("[]", err)
	}
	return coder{write, read}
}

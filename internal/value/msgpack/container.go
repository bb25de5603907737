package msgpack

import (
	"bytes"
	"errors"
	"reflect"
	"slices"

	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/corral/corral/internal/value/diff"
)

// A pointer is written as what it points to. Where that is nil, the pointer would pass
// for a nil one, so it becomes a pair that begins thus.
var pointerToNil = typePair("*")

func ofPointer(elem *coder) coder {
	write := func(e *encoder, v reflect.Value) error {
		if v.IsNil() {
			return e.EncodeNil()
		}
		start := len(e.out.buf)
		err := e.write(elem, v.Elem())
		if written := e.out.buf[start:]; bytes.Equal(written, []byte{msgpcode.Nil}) || bytes.HasPrefix(written, pointerToNil) {
			e.out.buf = slices.Insert(e.out.buf, start, pointerToNil...)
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

// ofList returns the coder of a slice or an array.
func ofList(elem *coder) coder {
	write := func(e *encoder, v reflect.Value) error {
		if v.Kind() == reflect.Slice && v.IsNil() {
			return e.EncodeNil()
		}
		err := e.EncodeArrayLen(v.Len())
		for i := 0; i < v.Len() && err == nil; i++ {
			err = e.write(elem, v.Index(i))
		}
		return diff.In("[]", err)
	}
	read := func(d *decoder, v reflect.Value) error {
		n, err := d.DecodeArrayLen()
		switch {
		case err != nil:
		case v.Kind() == reflect.Array && n > v.Len():
			err = errLongArray
		case v.Kind() == reflect.Array:
		case n == 0:
			v.Set(reflect.MakeSlice(v.Type(), 0, 0))
		default:
			v.Grow(n)
			v.SetLen(n)
			v.SetCap(n) // callers share the slice, and must not append into it
		}
		for i := 0; i < n && err == nil; i++ {
			err = d.read(elem, v.Index(i))
		}
		return diff.In("[]", err)
	}
	return coder{write, read}
}

func ofMap(key, elem *coder) coder {
	write := func(e *encoder, v reflect.Value) error {
		if v.IsNil() {
			return e.EncodeNil()
		}
		err := e.EncodeMapLen(v.Len())
		k := reflect.New(v.Type().Key()).Elem()
		x := reflect.New(v.Type().Elem()).Elem()
		for it, inKey := v.MapRange(), e.inKey; err == nil && it.Next(); {
			k.SetIterKey(it)
			x.SetIterValue(it)
			e.inKey = true
			err = e.write(key, k)
			e.inKey = inKey
			if err == nil {
				err = e.write(elem, x)
			}
		}
		return diff.In("[]", err)
	}
	read := func(d *decoder, v reflect.Value) error {
		n, err := d.DecodeMapLen()
		if err != nil {
			return err
		}
		v.Set(reflect.MakeMapWithSize(v.Type(), n))
		k := reflect.New(v.Type().Key()).Elem()
		x := reflect.New(v.Type().Elem()).Elem()
		for inKey := d.inKey; n > 0 && err == nil; n-- {
			k.SetZero()
			x.SetZero()
			d.inKey = true
			err = d.read(key, k)
			d.inKey = inKey
			if err == nil {
				err = d.read(elem, x)
				v.SetMapIndex(k, x)
			}
		}
		return diff.In("[]", err)
	}
	return coder{write, read}
}

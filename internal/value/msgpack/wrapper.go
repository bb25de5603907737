package msgpack

import (
	"errors"
	"reflect"
	"slices"

	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/corral/corral/internal/value/diff"
	"github.com/corral/corral/internal/value/typeinfo"
)

var errHiddenContents = errors.New("codec: its fields are unexported, and its marshaler may encrypt or mask them")

// ownCoders are the marshalers that can stand in for a wrapper's fields, since they write a string.
// A driver.Valuer's result is written as an array, which a reader could take for the fields.
var ownCoders = map[typeinfo.Form]coder{typeinfo.ByGob: gobCoder, typeinfo.ByJSON: jsonCoder}

// ofWrapper returns a coder that writes the unexported fields of t, as an array. If a value's own
// marshaler does not show them as they are, it may encrypt or mask them, and is used in their
// place.
func (m maker) ofWrapper(t reflect.Type) coder {
	form := typeinfo.LastResort(t)
	own, hasOwn := ownCoders[form]
	own = byMethods(t, own)
	fields := slices.DeleteFunc(slices.Collect(t.Fields()), typeinfo.Ignored)
	parts := make([]*coder, len(fields))
	for i, f := range fields {
		parts[i] = m.coder(f.Type)
	}
	each := func(v reflect.Value, do func(*coder, reflect.Value) error) (err error) {
		for i := 0; i < len(fields) && err == nil; i++ {
			if err = do(parts[i], typeinfo.Opened(v.Field(fields[i].Index[0]))); err != nil {
				err = diff.In("."+fields[i].Name, err)
			}
		}
		return err
	}
	write := func(e *encoder, v reflect.Value) error {
		if !isZero(v) && !hidesNothing(v, form) {
			if hasOwn {
				return own.write(e, v)
			}
			return errHiddenContents
		}
		if err := e.EncodeArrayLen(len(fields)); err != nil {
			return err
		}
		return each(v, e.write)
	}
	read := func(d *decoder, v reflect.Value) error {
		if hasOwn && !d.unchecked && msgpcode.IsString(d.peek()) {
			return own.read(d, v)
		}
		if n, err := d.DecodeArrayLen(); err != nil || n != len(fields) {
			return errFieldCount
		}
		if err := each(v, d.read); err != nil {
			return err
		}
		if d.unchecked && !isZero(v) && !hidesNothing(v, form) {
			return ErrUnchecked
		}
		return nil
	}
	return coder{write, read}
}

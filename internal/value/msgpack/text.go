package msgpack

import (
	"encoding"
	"errors"
	"reflect"

	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/corral/corral/internal/value/typeinfo"
)

var errWriteOnly = errors.New("codec: its type has MarshalText, which may mask its fields, but no UnmarshalText")

var textCoder = asString(encoding.TextMarshaler.MarshalText, encoding.TextUnmarshaler.UnmarshalText)

// ofText returns the coder of a struct that has a MarshalText. That may encrypt or mask the
// fields, so they are written only if the text shows them anyway. They then keep what text often
// loses: NULL apart from "", a decimal's scale and a time's zone.
func (m maker) ofText(t reflect.Type) coder {
	var fields coder
	if typeinfo.Standard(t) == typeinfo.Time {
		fields = ofStandard(typeinfo.Time)
	} else {
		fields = m.ofStruct(t)
	}
	readable := reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())

	write := func(e *encoder, v reflect.Value) error {
		switch {
		case hidesNothing(v, typeinfo.ByText):
			return fields.write(e, v)
		case !readable:
			return errWriteOnly
		}
		return textCoder.write(e, v)
	}
	read := func(d *decoder, v reflect.Value) error {
		first := d.peek()
		if msgpcode.IsString(first) && readable && !d.unchecked {
			return textCoder.read(d, v)
		}
		if err := fields.read(d, v); err != nil {
			return err
		}
		if d.unchecked && (msgpcode.IsBin(first) || !hidesNothing(v, typeinfo.ByText)) {
			return ErrUnchecked
		}
		return nil
	}
	return byMethods(t, coder{write, read})
}

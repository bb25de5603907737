package pack

import (
	"reflect"
	"slices"

	"github.com/corral/corral/internal/diff"
	"github.com/corral/corral/internal/shape"
)

// ofWrapper returns a coder that writes the unexported fields of t, as an array.
func (m maker) ofWrapper(t reflect.Type) coder {
	fields := slices.DeleteFunc(slices.Collect(t.Fields()), shape.Ignored)
	parts := make([]*coder, len(fields))
	for i, f := range fields {
		parts[i] = m.coder(f.Type)
	}
	each := func(v reflect.Value, do func(*coder, reflect.Value) error) (err error) {
		for i := 0; i < len(fields) && err == nil; i++ {
			if err = do(parts[i], shape.Opened(v.Field(fields[i].Index[0]))); err != nil {
				err = diff.In("."+fields[i].Name, err)
			}
		}
		return err
	}
	write := func(e *encoder, v reflect.Value) error {
		if err := e.EncodeArrayLen(len(fields)); err != nil {
			return err
		}
		return each(v, e.write)
	}
	read := func(d *decoder, v reflect.Value) error {
		if n, err := d.DecodeArrayLen(); err != nil || n != len(fields) {
			return errFieldCount
		}
		return each(v, d.read)
	}
	return coder{write, read}
}

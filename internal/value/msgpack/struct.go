package msgpack

import (
	"errors"
	"math"
	"reflect"
	"slices"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/corral/corral/internal/value/diff"
	"github.com/corral/corral/internal/value/typeinfo"
)

var errFieldCount = errors.New("codec: the data has another number of fields than its struct")

type field struct {
	typeinfo.Field
	*coder
	key  []byte // Key, encoded
	step string // of a path
}

// in returns f's place in v. It fills the embedded pointers on the way, of which only an
// alias has any.
func (f *field) in(v reflect.Value) reflect.Value {
	v = v.Field(f.Index[0])
	for _, i := range f.Index[1:] {
		if v.Kind() == reflect.Pointer {
			if v.IsNil() {
				v.Set(reflect.New(v.Type().Elem()))
			}
			v = v.Elem()
		}
		v = v.Field(i)
	}
	return v
}

func (f *field) omitted(v reflect.Value) bool { return f.OmitEmpty && isZero(f.in(v)) }

// isZero is stricter than reflect's, which takes -0 for 0. An empty slice is not zero, and
// a type's own IsZero has no say: what is omitted comes back as the zero value.
func isZero(v reflect.Value) bool { return v.IsZero() && !hasSign(v) }

func hasSign(v reflect.Value) (has bool) {
	switch v.Kind() {
	case reflect.Float32, reflect.Float64:
		return math.Signbit(v.Float())
	case reflect.Struct:
		for i := 0; i < v.NumField() && !has; i++ {
			has = hasSign(v.Field(i))
		}
	case reflect.Array:
		for i := 0; i < v.Len() && !has; i++ {
			has = hasSign(v.Index(i))
		}
	}
	return has
}

type structCoder struct {
	fields  []field
	byKey   map[string]*field // the aliases too
	asArray bool
	hides   bool // The struct has unexported data.
}

func (m maker) ofStruct(t reflect.Type) coder {
	layout := typeinfo.LayoutOf(t)
	var all []field
	for _, f := range slices.Concat(layout.Fields, layout.Aliases) {
		key, _ := msgpack.Marshal(f.Key) // a string cannot fail
		all = append(all, field{f, m.coder(f.Type), key, "." + f.Path})
	}
	s := &structCoder{all[:len(layout.Fields)], make(map[string]*field), layout.AsArray, typeinfo.HidesData(t)}
	for i := range slices.Backward(all) {
		s.byKey[all[i].Key] = &all[i]
	}
	return coder{s.write, s.read}
}

func (s *structCoder) write(e *encoder, v reflect.Value) (err error) {
	n := len(s.fields)
	if s.asArray {
		err = e.EncodeArrayLen(n)
	} else {
		for i := range s.fields {
			if s.fields[i].omitted(v) {
				n--
			}
		}
		err = e.EncodeMapLen(n)
	}
	for i := 0; i < len(s.fields) && err == nil; i++ {
		f := &s.fields[i]
		if !s.asArray {
			if f.omitted(v) {
				continue
			}
			err = e.raw(f.key)
		}
		if err == nil {
			err = diff.In(f.step, e.write(f.coder, f.in(v)))
		}
	}
	return err
}

func (s *structCoder) read(d *decoder, v reflect.Value) error {
	switch first := d.peek(); {
	case s.hides && d.unchecked:
		return ErrUnchecked
	case isMap(first):
		return s.readMap(d, v)
	case isArray(first) && s.asArray:
		return s.readArray(d, v)
	}
	return d.DecodeValue(v)
}

func (s *structCoder) readMap(d *decoder, v reflect.Value) error {
	left, err := d.DecodeMapLen()
	for i := 0; i < len(s.fields) && left > 0 && err == nil; i++ {
		if f := &s.fields[i]; d.skip(f.key) { // else it was omitted
			left = left - 1
			err = diff.In(f.step, d.read(f.coder, f.in(v)))
		}
	}
	for ; left > 0 && err == nil; left-- { // the keys are not those that write has, or not in that order
		var key string
		if key, err = d.DecodeString(); err != nil {
			break
		}
		if f := s.byKey[key]; f != nil {
			place := f.in(v)
			if place.CanSet() { // an unexported embedded struct cannot be
				place.SetZero() // the key may come twice
			}
			err = diff.In(f.step, d.read(f.coder, place))
		} else {
			err = d.Skip()
		}
	}
	return err
}

func (s *structCoder) readArray(d *decoder, v reflect.Value) error {
	n, err := d.DecodeArrayLen()
	if err == nil && n != len(s.fields) {
		return errFieldCount
	}
	for i := 0; i < n && err == nil; i++ {
		f := &s.fields[i]
		err = diff.In(f.step, d.read(f.coder, f.in(v)))
	}
	return err
}

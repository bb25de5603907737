package msgpack

import (
	"errors"
	"math"
	"reflect"
	"slices"

	vmsgpack "github.com/vmihailenco/msgpack/v5"

	"github.com/corral/corral/internal/value/typeinfo"
)

var errFieldCount = errors.New("codec: the data has another number of fields than its struct")

type field struct {
	typeinfo.Field
	*coder
	encodedKey []byte
	pathStep   string // pathStep is what the field adds to the path of an error.
	unexported bool   // Only wrapperCoder writes unexported fields.
}

// in returns f's value in struct v. It allocates any nil embedded pointer on the way, which only an
// alias can pass through.
func (f *field) in(v reflect.Value) reflect.Value {
	v = v.Field(f.Index[0])
	if f.unexported {
		return typeinfo.Accessible(v)
	}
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

// isZero reports whether v can be omitted, and so decoded as the zero value. Unlike reflect's
// IsZero, it is false for -0. An empty slice is not zero, and a type's own IsZero is not consulted.
func isZero(v reflect.Value) bool { return v.IsZero() && !hasSign(v) }

// hasSign reports whether v has a float whose sign bit is set.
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

// A structPlan is a typeinfo.Layout with a coder for each field.
type structPlan struct {
	fields            []*field
	byKey             map[string]*field // byKey includes the aliases.
	asArray           bool
	hasUnexportedData bool
}

func (b builder) structCoder(t reflect.Type) coder {
	layout := typeinfo.LayoutOf(t)
	s := &structPlan{byKey: make(map[string]*field), asArray: layout.AsArray, hasUnexportedData: typeinfo.HasUnexportedData(t)}
	for i, f := range slices.Concat(layout.Fields, layout.Aliases) {
		key, _ := vmsgpack.Marshal(f.Key) // Encoding a string cannot fail.
		planned := &field{Field: f, coder: b.coder(f.Type), encodedKey: key, pathStep: "." + f.Path}
		if i < len(layout.Fields) {
			s.fields = append(s.fields, planned)
		}
		if s.byKey[f.Key] == nil {
			s.byKey[f.Key] = planned
		}
	}
	return coder{s.write, s.read}
}

func (s *structPlan) write(e *encoder, v reflect.Value) error {
	fields, writeLen := s.fields, e.EncodeArrayLen
	if !s.asArray {
		fields = slices.DeleteFunc(slices.Clone(fields), func(f *field) bool { return f.OmitEmpty && isZero(f.in(v)) })
		writeLen = e.EncodeMapLen
	}

	err := writeLen(len(fields))
	for _, f := range fields {
		if err == nil && !s.asArray {
			err = e.writeRaw(f.encodedKey)
		}
		if err == nil {
			err = typeinfo.PrefixPath(f.pathStep, e.write(f.coder, f.in(v)))
		}
	}
	return err
}

func (s *structPlan) read(d *decoder, v reflect.Value) error {
	switch first := d.peek(); {
	case s.hasUnexportedData && d.unchecked:
		return ErrUnchecked
	case isMap(first):
		return s.readMap(d, v)
	case isArray(first) && s.asArray:
		return s.readArray(d, v)
	}
	return d.DecodeValue(v)
}

func (s *structPlan) readMap(d *decoder, v reflect.Value) error {
	left, err := d.DecodeMapLen()

	// The keys are usually in the order that write uses, so they can be matched without decoding.
	for i := 0; i < len(s.fields) && left > 0 && err == nil; i++ {
		if f := s.fields[i]; d.skip(f.encodedKey) {
			left--
			err = typeinfo.PrefixPath(f.pathStep, d.read(f.coder, f.in(v)))
		}
	}

	// Any keys that remain are aliases, unknown, or in another order.
	for ; left > 0 && err == nil; left-- {
		var key string
		if key, err = d.DecodeString(); err != nil {
			break
		}
		if f := s.byKey[key]; f != nil {
			// A key may come twice, and a coder must read into a zero value. An unexported
			// embedded struct cannot be set.
			target := f.in(v)
			if target.CanSet() {
				target.SetZero()
			}
			err = typeinfo.PrefixPath(f.pathStep, d.read(f.coder, target))
		} else {
			err = d.Skip()
		}
	}
	return err
}

func (s *structPlan) readArray(d *decoder, v reflect.Value) error {
	n, err := d.DecodeArrayLen()
	if err != nil || n != len(s.fields) {
		return errFieldCount
	}
	for i := 0; i < n && err == nil; i++ {
		f := s.fields[i]
		err = typeinfo.PrefixPath(f.pathStep, d.read(f.coder, f.in(v)))
	}
	return err
}

// Package msgpack is the Msgpack codec: it writes MessagePack so that a value comes back as
// it went in, and reads both that and what the msgpack library writes.
//
// The library loses a time's zone, the type of what an interface holds, and more, and can
// be taught otherwise only for the whole process. So each type has a coder of its own
// here, chosen by shape.FormOf, and the library is left the leaves. That also decodes a
// struct in about two thirds of the library's time (BenchmarkDecode in package codec).
package msgpack

import (
	"errors"
	"fmt"
	"reflect"

	"github.com/corral/corral/internal/base/safecall"
	"github.com/corral/corral/internal/value/timezone"
	"github.com/corral/corral/internal/value/typeinfo"
)

// Types of extension. Programs register their own from 0 up, so these cannot meet one.
const (
	extTime = -67 // as package zone writes it
	extType = -68 // first of a pair, whose second is a value of the type that it names
)

// A Codec is safe for concurrent use.
type Codec struct {
	Limits
	// Cache is the one that it works for. Its readers may be in other zones, so a time in
	// time.Local carries its offset. With none, that is MessagePack's own timestamp.
	Cache timezone.Scope
	// Unchecked is for reading entries whose writer did not check that the value came back whole.
	// Such a writer dropped unexported fields, made maps of the structs in an interface, and wrote
	// fields that a marshaler hides. Where it may have, Decode returns ErrUnchecked.
	Unchecked bool
}

// ErrUnchecked matches the error of data that an Unchecked Codec cannot trust.
var ErrUnchecked = errors.New("codec: an earlier release wrote the entry, and may have changed the value")

// Append appends the encoding of v, or of what v points to, to dst.
func (c Codec) Append(dst []byte, v any) (_ []byte, err error) {
	defer safecall.Recover(&err)
	e := newEncoder(dst, c)
	defer e.release()
	switch value := reflect.ValueOf(v); {
	case v == nil:
		err = e.EncodeNil()
	case value.Kind() == reflect.Pointer && !value.IsNil():
		err = coderOf(value.Type().Elem()).write(e, value.Elem())
	default:
		err = coderOf(value.Type()).write(e, typeinfo.Addressable(value))
	}
	if err == nil {
		_, err = c.scan(e.out.buf[len(dst):], nil) // a marshaler may have written anything
	}
	// A cycle through large parts reaches the limit on bytes before the one on depth.
	if errors.Is(err, ErrTooLarge) && typeinfo.Msgpack.TooDeep(reflect.ValueOf(v), c.MaxDepth, c.MaxBytes) {
		return nil, c.TooDeep()
	}
	if err != nil {
		return nil, err
	}
	return e.out.buf, nil
}

// Decode reads all of data into the zero value that v points to.
func (c Codec) Decode(data []byte, v any) (err error) {
	target := reflect.ValueOf(v)
	if target.Kind() != reflect.Pointer || target.IsNil() {
		return fmt.Errorf("codec: cannot decode into %T, which points to nothing", v)
	}
	d, err := newDecoder(data, c)
	if err != nil {
		return err
	}
	defer safecall.Recover(&err)
	if err = d.read(coderOf(target.Type().Elem()), target.Elem()); err == nil {
		d.release() // after a failure it may be left in the middle of something
	}
	return err
}

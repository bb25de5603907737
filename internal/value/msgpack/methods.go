package msgpack

import (
	"database/sql"
	"database/sql/driver"
	"encoding/gob"
	"encoding/json"
	"reflect"

	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/corral/corral/internal/base/safecall"
	"github.com/corral/corral/internal/value/typeinfo"
)

// byMethods returns c, for a type that may run code of its own. A panic there is an error,
// which has a path. A zero struct is nil: many marshalers fail on one, or give another back.
func byMethods(t reflect.Type, c coder) coder {
	// Only its marshaler may look into a struct with a lock.
	zeroIsNil := t.Kind() == reflect.Struct && t.Size() > 0 && !typeinfo.HasLock(t)
	write := func(e *encoder, v reflect.Value) (err error) {
		if zeroIsNil && isZero(v) {
			return e.EncodeNil()
		}
		defer safecall.Recover(&err)
		return c.write(e, v)
	}
	read := func(d *decoder, v reflect.Value) (err error) {
		defer safecall.Recover(&err)
		return c.read(d, v)
	}
	return coder{write, read}
}

var libraryCoder = coder{writeByLibrary, readByLibrary}

func writeByLibrary(e *encoder, v reflect.Value) error {
	if limits := e.out.limits; !typeinfo.Msgpack.Within(v, limits.MaxDepth, limits.MaxBytes) {
		return limits.TooDeep()
	}
	return e.EncodeValue(v)
}

var (
	gobCoder  = asString(gob.GobEncoder.GobEncode, gob.GobDecoder.GobDecode)
	jsonCoder = asString(json.Marshaler.MarshalJSON, json.Unmarshaler.UnmarshalJSON)
)

// asString returns a coder that calls marshal and unmarshal on a pointer to the value. It
// writes their bytes as a str, which tells them from the bin of a marshaler that the library calls.
func asString[W, R any](marshal func(W) ([]byte, error), unmarshal func(R, []byte) error) coder {
	write := func(e *encoder, v reflect.Value) error {
		data, err := marshal(v.Addr().Interface().(W))
		if err != nil {
			return err
		}
		return e.EncodeString(string(data))
	}
	read := func(d *decoder, v reflect.Value) error {
		if !msgpcode.IsString(d.peek()) {
			return d.DecodeValue(v)
		}
		data, err := d.DecodeBytes()
		if err != nil {
			return err
		}
		return unmarshal(v.Addr().Interface().(R), data)
	}
	return coder{write, read}
}

// A Valuer's result is the one element of an array, since nil must reach Scan too.
func writeValuer(e *encoder, v reflect.Value) error {
	value, err := v.Addr().Interface().(driver.Valuer).Value()
	if err != nil {
		return err
	}
	return e.write(coderOf(reflect.TypeFor[[1]any]()), reflect.ValueOf(&[1]any{value}).Elem())
}

func readScanner(d *decoder, v reflect.Value) error {
	var value [1]any
	if err := d.read(coderOf(reflect.TypeFor[[1]any]()), reflect.ValueOf(&value).Elem()); err != nil {
		return err
	}
	return v.Addr().Interface().(sql.Scanner).Scan(value[0])
}

package msgpack

import (
	"database/sql"
	"database/sql/driver"
	"encoding"
	"encoding/gob"
	"encoding/json"
	"reflect"

	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/corral/corral/internal/base/safecall"
	"github.com/corral/corral/internal/value/typeinfo"
)

// guardMarshaler wraps c, the coder of a type t that may run the user's marshalers. It turns a
// panic into an error, so that the error gets a path. It writes a zero struct as nil, because many
// marshalers fail on a zero struct, or do not restore it.
func guardMarshaler(t reflect.Type, c coder) coder {
	// A struct with a mutex may be changing, so only its own marshaler may read it.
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
	if !typeinfo.Msgpack.Within(v, e.codec.MaxDepth, e.codec.MaxBytes) {
		return e.codec.TooDeep()
	}
	return e.EncodeValue(v)
}

var (
	textCoder = stringCoder(encoding.TextMarshaler.MarshalText, encoding.TextUnmarshaler.UnmarshalText)
	gobCoder  = stringCoder(gob.GobEncoder.GobEncode, gob.GobDecoder.GobDecode)
	jsonCoder = stringCoder(json.Marshaler.MarshalJSON, json.Unmarshaler.UnmarshalJSON)
)

// stringCoder returns a coder that calls marshal and unmarshal on a pointer to the value. It writes
// their bytes as a MessagePack str. The library writes a marshaler's bytes as a bin, so a reader
// can tell the two apart.
func stringCoder[W, R any](marshal func(W) ([]byte, error), unmarshal func(R, []byte) error) coder {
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

// writeValuer writes the result of Value in an array of one element. A bare nil would be decoded as
// the zero value, without a call of Scan.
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

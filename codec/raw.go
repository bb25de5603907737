package codec

import (
	"fmt"
	"reflect"

	"github.com/corral/corral/internal/value/msgpack"
)

type rawCodec struct{ limits msgpack.Limits }

func (rawCodec) String() string { return "raw" }

func isBytes(v reflect.Value) bool {
	return v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8
}

func (c rawCodec) Append(dst []byte, v any) ([]byte, error) {
	value := reflect.Indirect(reflect.ValueOf(v))
	if value.Kind() != reflect.String && !isBytes(value) {
		return nil, fmt.Errorf("codec: Raw takes a string or a []byte, not %T", v)
	}
	if err := c.limits.CheckSize(value.Len()); err != nil {
		return nil, err
	}
	if isBytes(value) {
		return append(dst, value.Bytes()...), nil
	}
	return append(dst, value.String()...), nil
}

func (c rawCodec) Decode(data []byte, v any) error {
	if err := c.limits.CheckSize(len(data)); err != nil {
		return err
	}
	switch target := reflect.Indirect(reflect.ValueOf(v)); {
	case target.CanSet() && target.Kind() == reflect.String:
		target.SetString(string(data))
	case target.CanSet() && isBytes(target):
		target.SetBytes(append([]byte{}, data...))
	default:
		return fmt.Errorf("codec: Raw decodes into a *string or a *[]byte, not %T", v)
	}
	return nil
}

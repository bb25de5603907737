package codec

import (
	"encoding/json"
	"reflect"

	"github.com/corral/corral/internal/base/safecall"
	"github.com/corral/corral/internal/value/diff"
	"github.com/corral/corral/internal/value/msgpack"
	"github.com/corral/corral/internal/value/roundtrip"
	"github.com/corral/corral/internal/value/typeinfo"
)

type jsonCodec struct{ limits msgpack.Limits }

func (jsonCodec) String() string { return "json" }

func (c jsonCodec) Guarantees(_ string, t reflect.Type) (roundtrip.Guarantees, error) {
	return roundtrip.Guarantees{Codec: c, Rules: jsonRules, Dropped: typeinfo.JSON.SkippedFields(t)}, nil
}

var jsonRules = &diff.Rules{Library: typeinfo.JSON, AllowSkipped: true, EncodesItself: typeinfo.JSON.HasMarshaler}

func (c jsonCodec) Append(dst []byte, v any) (_ []byte, err error) {
	if !typeinfo.JSON.Within(reflect.ValueOf(v), c.limits.MaxDepth, c.limits.MaxBytes) {
		return nil, c.limits.TooDeep()
	}
	defer safecall.Recover(&err)
	data, err := json.Marshal(v)
	if err == nil {
		err = c.validate(data)
	}
	if err != nil {
		return nil, err
	}
	return append(dst, data...), nil
}

func (c jsonCodec) Decode(data []byte, v any) (err error) {
	if err := c.validate(data); err != nil {
		return err
	}
	defer safecall.Recover(&err)
	return json.Unmarshal(data, v)
}

// validate checks size and depth, and leaves syntax to the decoder.
func (c jsonCodec) validate(data []byte) error {
	if err := c.limits.CheckSize(len(data)); err != nil {
		return err
	}

	depth, quoted := 0, false
	for i := 0; i < len(data); i++ {
		switch b := data[i]; {
		case b == '"':
			quoted = !quoted
		case b == '\\':
			i++
		case quoted:
		case b == '[' || b == '{':
			depth++
			if depth > c.limits.MaxDepth {
				return c.limits.TooDeep()
			}
		case b == ']' || b == '}':
			depth--
		}
	}
	return nil
}

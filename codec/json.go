package codec

import (
	"encoding/json"

	"github.com/corral/corral/internal/contain"
	"github.com/corral/corral/internal/shape"
)

type jsonCodec struct{ limits Limits }

func (jsonCodec) String() string { return "json" }

func (c jsonCodec) Append(dst []byte, v any) (_ []byte, err error) {
	if !shape.JSON.Within(v, c.limits.MaxDepth, c.limits.MaxBytes) {
		return nil, c.limits.tooDeep()
	}
	defer contain.Recover(&err)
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
	defer contain.Recover(&err)
	return json.Unmarshal(data, v)
}

// validate checks size and depth, and leaves syntax to the decoder.
func (c jsonCodec) validate(data []byte) error {
	if err := c.limits.checkSize(len(data)); err != nil {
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
			if depth++; depth > c.limits.MaxDepth {
				return c.limits.tooDeep()
			}
		case b == ']' || b == '}':
			depth--
		}
	}
	return nil
}

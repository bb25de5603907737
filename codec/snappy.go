package codec

import (
	"errors"
	"reflect"

	"github.com/golang/snappy"

	"github.com/corral/corral/internal/value/msgpack"
	"github.com/corral/corral/internal/value/roundtrip"
	"github.com/corral/corral/internal/value/typeinfo"
)

// The first byte says how the rest is stored.
const (
	plain      = 0
	compressed = 1 // one Snappy block
)

const (
	minCompressed = 512 // below this the saving does not pay for the time
	maxExpansion  = 32  // Snappy cannot reach it, so such a length is forged
)

var (
	errNoInner   = errors.New("codec: Snappy was given a nil codec")
	errNotSnappy = errors.New("codec: the data was not made by the Snappy codec")
)

type snappyCodec struct {
	limits msgpack.Limits
	inner  Codec
}

func (c snappyCodec) String() string { return "snappy(" + typeinfo.Name(c.inner) + ")" }

func (c snappyCodec) Terms(cache string, t reflect.Type) (roundtrip.Guarantees, error) {
	terms, err := roundtrip.GuaranteesOf(c.inner, cache, t)
	terms.Codec = snappyCodec{c.limits, terms.Codec}
	if terms.ForUnchecked != nil {
		terms.ForUnchecked = snappyCodec{c.limits, terms.ForUnchecked}
	}
	return terms, err
}

func (c snappyCodec) Append(dst []byte, v any) ([]byte, error) {
	if c.inner == nil {
		return nil, errNoInner
	}
	start := len(dst)
	dst, err := c.inner.Append(append(dst, plain), v)
	if err != nil {
		return nil, err
	}
	body := dst[start+1:]
	if err := c.limits.CheckSize(len(body)); err != nil {
		return nil, err
	}
	room := snappy.MaxEncodedLen(len(body))
	if len(body) < minCompressed || room < 0 {
		return dst, nil
	}
	buf := borrow(room)
	defer giveBack(buf)
	if block := snappy.Encode(*buf, body); len(block) <= len(body)-len(body)/8 {
		dst = append(append(dst[:start], compressed), block...)
	}
	return dst, nil
}

func (c snappyCodec) Decode(data []byte, v any) error {
	switch {
	case c.inner == nil:
		return errNoInner
	case len(data) == 0 || data[0] > compressed:
		return errNotSnappy
	}
	body, size := data[1:], len(data)-1
	if data[0] == compressed {
		var err error
		if size, err = snappy.DecodedLen(body); err != nil || size/maxExpansion > len(body) {
			return errNotSnappy
		}
	}
	if err := c.limits.CheckSize(size); err != nil {
		return err
	}
	if data[0] == plain {
		return c.inner.Decode(body, v)
	}
	buf := borrow(size)
	defer giveBack(buf)
	body, err := snappy.Decode(*buf, body)
	if err != nil {
		return errNotSnappy
	}
	return c.inner.Decode(body, v)
}

package codec

import (
	"errors"
	"reflect"
	"sync"

	"github.com/golang/snappy"

	"github.com/corral/corral/internal/value/msgpack"
	"github.com/corral/corral/internal/value/roundtrip"
	"github.com/corral/corral/internal/value/typeinfo"
)

// The first byte of the encoding says how the inner codec's bytes follow.
const (
	plain      = 0 // They follow unchanged.
	compressed = 1 // They follow as one Snappy block.
)

const (
	minCompressed = 512 // Compressing fewer bytes is not worth the time.
	maxExpansion  = 32  // Snappy cannot reach this ratio, so a length beyond it is forged.
)

var (
	errNoInner   = errors.New("codec: Snappy was given a nil codec")
	errNotSnappy = errors.New("codec: the data was not made by the Snappy codec")
)

type snappyCodec struct {
	limits msgpack.Limits
	inner  Codec
}

func (c snappyCodec) String() string { return "snappy(" + typeinfo.CodecName(c.inner) + ")" }

func (c snappyCodec) Guarantees(cache string, t reflect.Type) (roundtrip.Guarantees, error) {
	g, err := roundtrip.GuaranteesOf(c.inner, cache, t)
	g.Codec = snappyCodec{c.limits, g.Codec}
	if g.ForUnchecked != nil {
		g.ForUnchecked = snappyCodec{c.limits, g.ForUnchecked}
	}
	return g, err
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

	tooLarge := snappy.MaxEncodedLen(len(body)) < 0
	if len(body) < minCompressed || tooLarge {
		return dst, nil
	}
	block := snappy.Encode(nil, body)
	if saved := len(body) - len(block); saved >= len(body)/8 {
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

	buf := buffers.Get().(*[]byte)
	if size <= msgpack.MaxPooled {
		defer buffers.Put(buf)
	}
	var err error
	if *buf, err = snappy.Decode((*buf)[:cap(*buf)], body); err != nil {
		return errNotSnappy
	}
	return c.inner.Decode(*buf, v)
}

var buffers = sync.Pool{New: func() any { return new([]byte) }}

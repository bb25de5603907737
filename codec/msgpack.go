package codec

import (
	"bytes"
	"errors"
	"sync"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/corral/corral/internal/contain"
	"github.com/corral/corral/internal/shape"
)

type msgpackCodec struct{ limits Limits }

func (msgpackCodec) String() string { return "msgpack" }

// appender is a writer that stops at the size limit.
type appender struct {
	limits Limits
	start  int
	buf    []byte
}

func (a *appender) Write(p []byte) (int, error) {
	if err := a.limits.checkSize(len(a.buf) - a.start + len(p)); err != nil {
		return 0, err
	}
	a.buf = append(a.buf, p...)
	return len(p), nil
}

func (a *appender) WriteByte(b byte) error {
	a.buf = append(a.buf, b)
	return a.limits.checkSize(len(a.buf) - a.start)
}

func (c msgpackCodec) Append(dst []byte, v any) (_ []byte, err error) {
	if !shape.Msgpack.Within(v, c.limits.MaxDepth, c.limits.MaxBytes) {
		return nil, c.limits.tooDeep()
	}
	defer contain.Recover(&err)
	out := &appender{c.limits, len(dst), dst}
	enc := msgpack.GetEncoder()
	enc.Reset(out)
	err = enc.Encode(v)
	enc.Reset(nil)
	msgpack.PutEncoder(enc)
	if err == nil {
		err = c.validate(out.buf[len(dst):])
	}
	if err != nil {
		return nil, err
	}
	return out.buf, nil
}

type decoder struct {
	*msgpack.Decoder
	source bytes.Reader
}

var decoders = sync.Pool{New: func() any {
	d := new(decoder)
	d.Decoder = msgpack.NewDecoder(&d.source)
	return d
}}

func (c msgpackCodec) Decode(data []byte, v any) (err error) {
	if err := c.validate(data); err != nil {
		return err
	}
	defer contain.Recover(&err)
	d := decoders.Get().(*decoder)
	d.source.Reset(data)
	if err = d.Decode(v); err == nil && len(data) <= maxPooled {
		d.source.Reset(nil)
		d.Reset(&d.source)
		decoders.Put(d)
	}
	return err
}

// A form says how the rest of a MessagePack value follows its first byte.
type form struct {
	width    uint8 // bytes of its length
	fixed    uint8 // bytes that follow in any case
	children uint8 // values per unit of length; with none, the length counts bytes
}

// forms are those of first bytes 0xc0 to 0xdf.
var forms = [32]form{
	0x04: {width: 1}, 0x05: {width: 2}, 0x06: {width: 4}, // bin
	0x07: {width: 1, fixed: 1}, 0x08: {width: 2, fixed: 1}, 0x09: {width: 4, fixed: 1}, // ext
	0x0a: {fixed: 4}, 0x0b: {fixed: 8}, // float
	0x0c: {fixed: 1}, 0x0d: {fixed: 2}, 0x0e: {fixed: 4}, 0x0f: {fixed: 8}, // uint
	0x10: {fixed: 1}, 0x11: {fixed: 2}, 0x12: {fixed: 4}, 0x13: {fixed: 8}, // int
	0x14: {fixed: 2}, 0x15: {fixed: 3}, 0x16: {fixed: 5}, 0x17: {fixed: 9}, 0x18: {fixed: 17}, // fixext
	0x19: {width: 1}, 0x1a: {width: 2}, 0x1b: {width: 4}, // str
	0x1c: {width: 2, children: 1}, 0x1d: {width: 4, children: 1}, // array
	0x1e: {width: 2, children: 2}, 0x1f: {width: 4, children: 2}, // map
}

// validate checks that data is exactly one value, within the limits. The decoder
// allocates whatever a length claims and recurses without bound.
func (c msgpackCodec) validate(data []byte) error {
	if err := c.limits.checkSize(len(data)); err != nil {
		return err
	}
	outer := make([]uint64, 0, 16) // values still to come in each enclosing container
	at, end := uint64(0), uint64(len(data))
	for left := uint64(1); left > 0; {
		if at >= end {
			return errTruncated
		}
		var children uint64
		first := uint64(data[at])
		at++
		switch {
		case first < 0x80 || first >= 0xe0:
		case first < 0x90:
			children = 2 * (first & 0x0f)
		case first < 0xa0:
			children = first & 0x0f
		case first < 0xc0:
			at += first & 0x1f
		default:
			f, length := forms[first-0xc0], uint64(0)
			for n := f.width; n > 0 && at < end; n, at = n-1, at+1 {
				length = length<<8 | uint64(data[at])
			}
			if children = length * uint64(f.children); f.children == 0 {
				at += length + uint64(f.fixed)
			}
		}
		if left--; children > 0 {
			if len(outer) == c.limits.MaxDepth {
				return c.limits.tooDeep()
			}
			outer, left = append(outer, left), children
		}
		for left == 0 && len(outer) > 0 {
			outer, left = outer[:len(outer)-1], outer[len(outer)-1]
		}
	}
	switch {
	case at > end:
		return errTruncated
	case at < end:
		return errors.New("codec: the data goes on after its value")
	}
	return nil
}

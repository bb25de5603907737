package codec

import (
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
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
		_, err = c.limits.scan(out.buf[len(dst):], nil)
	}
	if err != nil {
		return nil, err
	}
	return out.buf, nil
}

// A source is the decoder's input.
//
// Where it expects a map, the decoder steps into an extension and takes the body
// for one, though scan has not looked at it. A body is otherwise read whole, so
// ReadByte refuses to start one that could pass for a map.
type source struct {
	data   []byte
	at     int
	fences []int // where those bodies start, in order
	next   int   // index of the first fence that may still lie ahead
}

func (s *source) rest() []byte { return s.data[s.at:] }

func (s *source) Read(p []byte) (int, error) {
	n := copy(p, s.rest())
	if s.at += n; n == 0 && len(p) > 0 {
		return 0, io.EOF
	}
	return n, nil
}

func (s *source) ReadByte() (byte, error) {
	for ; s.next < len(s.fences) && s.fences[s.next] <= s.at; s.next++ {
		if s.fences[s.next] == s.at {
			return 0, errExtension
		}
	}
	if s.at == len(s.data) {
		return 0, io.EOF
	}
	s.at++
	return s.data[s.at-1], nil
}

func (s *source) UnreadByte() error {
	s.at--
	return nil
}

type decoder struct {
	*msgpack.Decoder
	source source
}

var decoders = sync.Pool{New: func() any { return &decoder{Decoder: msgpack.NewDecoder(nil)} }}

func (c msgpackCodec) Decode(data []byte, v any) (err error) {
	target := reflect.ValueOf(v)
	if target.Kind() != reflect.Pointer || target.IsNil() {
		return fmt.Errorf("codec: cannot decode into %T, which points to nothing", v)
	}
	read := readerOf(target.Type())
	if read == nil {
		return fmt.Errorf("codec: %T holds a type that embeds itself", v)
	}
	d := decoders.Get().(*decoder)
	fences, err := c.limits.scan(data, d.source.fences[:0])
	if err != nil {
		return err
	}
	defer contain.Recover(&err)
	input := source{data: slices.Clip(data), fences: fences}
	if err = d.decode(input, read, target.Elem()); errors.Is(err, errOtherFields) {
		target.Elem().SetZero()
		err = d.decode(input, byLibrary, target.Elem())
	}
	// After a failure the decoder may be left in the middle of something.
	if err == nil && len(data) <= maxPooled {
		d.source.data = nil
		decoders.Put(d)
	}
	return err
}

func (d *decoder) decode(input source, read reader, v reflect.Value) error {
	d.source = input
	d.Reset(&d.source)
	return read(d, v)
}

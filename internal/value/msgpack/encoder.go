package msgpack

import (
	"reflect"
	"sync"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/corral/corral/internal/value/timezone"
)

// An output is a writer that stops at the size limit.
type output struct {
	limits Limits
	start  int
	buf    []byte
}

func (o *output) Write(p []byte) (int, error) {
	if err := o.limits.CheckSize(len(o.buf) - o.start + len(p)); err != nil {
		return 0, err
	}
	o.buf = append(o.buf, p...)
	return len(p), nil
}

func (o *output) WriteByte(b byte) error {
	o.buf = append(o.buf, b)
	return o.limits.CheckSize(len(o.buf) - o.start)
}

type encoder struct {
	*msgpack.Encoder
	out     output
	steps   int // how much deeper it may go
	cache   timezone.Scope
	inKey   bool // what it writes is part of a map's key
	scratch []byte
}

var encoders = sync.Pool{New: func() any { return &encoder{Encoder: msgpack.NewEncoder(nil)} }}

func newEncoder(dst []byte, c Codec) *encoder {
	e := encoders.Get().(*encoder)
	e.out = output{c.Limits, len(dst), dst}
	e.cache = c.Cache
	e.inKey = false
	// This only guards the stack, and scan has the last word. A level of nesting can
	// take an interface, a pointer and a container.
	e.steps = 3*c.MaxDepth + 3
	e.Reset(&e.out)
	return e
}

func (e *encoder) release() {
	e.out.buf = nil
	encoders.Put(e)
}

// write writes a part of the value at hand.
func (e *encoder) write(c *coder, v reflect.Value) error {
	if e.steps == 0 {
		return e.out.limits.TooDeep()
	}
	e.steps--
	err := c.write(e, v)
	e.steps++
	return err
}

func (e *encoder) raw(p []byte) error {
	_, err := e.out.Write(p)
	return err
}

func (e *encoder) extension(id int8, body []byte) error {
	if err := e.EncodeExtHeader(id, len(body)); err != nil {
		return err
	}
	return e.raw(body)
}

package msgpack

import (
	"reflect"
	"sync"

	vmsgpack "github.com/vmihailenco/msgpack/v5"

	"github.com/corral/corral/internal/value/timezone"
	"github.com/corral/corral/internal/value/typeinfo"
)

// An output is a writer that stops at the size limit.
type output struct {
	limits Limits
	start  int // start is where the value begins in buf. The caller's bytes before it do not count.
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

// An encoder holds the state of one Append.
type encoder struct {
	*vmsgpack.Encoder
	out       output
	stepsLeft int // stepsLeft only guards the stack. Limits.Check enforces MaxDepth exactly.
	cache     timezone.Scope
	inKey     bool // inKey is set while a map's key is being written.
	scratch   []byte
}

var encoders = sync.Pool{New: func() any { return &encoder{Encoder: vmsgpack.NewEncoder(nil)} }}

func newEncoder(dst []byte, c Codec) *encoder {
	e := encoders.Get().(*encoder)
	e.out = output{limits: c.Limits, start: len(dst), buf: dst}
	e.cache = c.Cache
	e.inKey = false
	e.stepsLeft = typeinfo.MaxSteps(c.MaxDepth)
	e.Reset(&e.out)
	return e
}

func (e *encoder) release() {
	e.out.buf = nil
	encoders.Put(e)
}

// write writes v, which is nested in the value that is being written.
func (e *encoder) write(c *coder, v reflect.Value) error {
	if e.stepsLeft == 0 {
		return e.out.limits.TooDeep()
	}
	e.stepsLeft--
	err := c.write(e, v)
	e.stepsLeft++
	return err
}

func (e *encoder) writeRaw(p []byte) error {
	_, err := e.out.Write(p)
	return err
}

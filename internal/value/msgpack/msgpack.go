// Package msgpack implements codec.Msgpack. It writes MessagePack that decodes to an equal value,
// and reads both its own output and that of "the library", github.com/vmihailenco/msgpack.
//
// The library loses a time's zone, the type of a value in an interface, and more, and it can be
// reconfigured only for the whole process. So this package builds a coder, a pair of write and read
// functions, for each type, and leaves only scalars and marshalers to the library. Coders also
// decode a struct in about two thirds of the library's time (BenchmarkDecode in package codec).
// Read coder.go after this file.
package msgpack

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	vmsgpack "github.com/vmihailenco/msgpack/v5"

	"github.com/corral/corral/internal/base/safecall"
	"github.com/corral/corral/internal/value/timezone"
	"github.com/corral/corral/internal/value/typeinfo"
)

// These are the IDs of Corral's MessagePack extensions. Programs register their own from 0 up, so
// negative IDs cannot collide with theirs.
const (
	ExtTime = -67 // The body is a time and its zone, as package timezone writes them.
	ExtType = -68 // The body is the name of a Go type. See typePrefix.
)

// MaxPooled is the size of the largest buffer to keep for reuse, so that a pool does not hold on to
// the memory of one huge value.
const MaxPooled = 2 << 20

var (
	// ErrTooLarge matches the error of a value that exceeds MaxBytes.
	ErrTooLarge = errors.New("codec: the value is larger than Limits.MaxBytes")
	// ErrUnchecked matches the error of data that an Unchecked Codec cannot trust.
	ErrUnchecked = errors.New("codec: an earlier release wrote the entry, and may have changed the value")
)

// Limits are a codec.Limits with its defaults filled in.
type Limits struct{ MaxBytes, MaxDepth int }

// CheckSize returns an error if n exceeds MaxBytes.
func (l Limits) CheckSize(n int) error {
	if n > l.MaxBytes {
		return fmt.Errorf("%w, %d", ErrTooLarge, l.MaxBytes)
	}
	return nil
}

// TooDeep returns the error of a value that exceeds MaxDepth.
func (l Limits) TooDeep() error {
	return fmt.Errorf("codec: the value is cyclic, or nested deeper than Limits.MaxDepth, %d", l.MaxDepth)
}

// A Codec encodes and decodes values. It is safe for concurrent use.
type Codec struct {
	Limits
	// Cache names the cache that uses the Codec, if any. A cache's readers may run in other time
	// zones, so its times in time.Local carry their offset. Without a cache, such times are written
	// as MessagePack timestamps.
	Cache timezone.Scope
	// Unchecked is set for reading entries whose writer made no round-trip check. Such a writer
	// dropped unexported fields, turned structs in interfaces into maps, and wrote fields that a
	// marshaler hides. Decode returns ErrUnchecked wherever one of those may have happened.
	Unchecked bool
}

// Append appends the encoding of v, or of what v points to, to dst.
func (c Codec) Append(dst []byte, v any) (_ []byte, err error) {
	defer safecall.Recover(&err)
	e := &encoder{codec: c, buf: make([]byte, 0, 512), stepsLeft: typeinfo.MaxSteps(c.MaxDepth)}
	e.Encoder = vmsgpack.NewEncoder(e)

	switch value := reflect.ValueOf(v); {
	case v == nil:
		err = e.EncodeNil()
	case value.Kind() == reflect.Pointer && !value.IsNil():
		err = coderOf(value.Type().Elem()).write(e, value.Elem())
	default:
		err = coderOf(value.Type()).write(e, typeinfo.Addressable(value))
	}
	if err == nil {
		err = c.Check(e.buf) // An EncodeMsgpack method may have written invalid MessagePack.
	}

	// A cycle through large parts reaches MaxBytes before MaxDepth, but is reported as a cycle.
	if errors.Is(err, ErrTooLarge) && typeinfo.Msgpack.TooDeep(reflect.ValueOf(v), c.MaxDepth, c.MaxBytes) {
		return nil, c.TooDeep()
	}
	if err != nil {
		return nil, err
	}
	return append(dst, e.buf...), nil
}

// Decode reads all of data into the zero value that v points to.
func (c Codec) Decode(data []byte, v any) (err error) {
	target := reflect.ValueOf(v)
	if target.Kind() != reflect.Pointer || target.IsNil() {
		return fmt.Errorf("codec: cannot decode into %T, which points to nothing", v)
	}
	d := decoders.Get().(*decoder)
	fences, err := c.scan(data, d.in.fences[:0])
	if err != nil {
		return err
	}
	d.in = input{data: slices.Clip(data), fences: fences}
	d.cache = c.Cache
	d.unchecked = c.Unchecked
	d.Reset(&d.in)

	defer safecall.Recover(&err)
	err = d.read(coderOf(target.Type().Elem()), target.Elem())
	if err == nil && len(data) <= MaxPooled { // A decoder that failed may be in the middle of a value.
		d.in.data = nil
		decoders.Put(d)
	}
	return err
}

// An encoder holds the state of one Append. It is also the writer that its Encoder writes to.
type encoder struct {
	*vmsgpack.Encoder
	codec     Codec
	buf       []byte
	stepsLeft int  // stepsLeft only guards the stack. Limits.Check enforces MaxDepth exactly.
	inKey     bool // inKey is set while a map's key is being written.
}

func (e *encoder) Write(p []byte) (int, error) {
	if err := e.codec.CheckSize(len(e.buf) + len(p)); err != nil {
		return 0, err
	}
	e.buf = append(e.buf, p...)
	return len(p), nil
}

func (e *encoder) WriteByte(b byte) error { return e.writeRaw([]byte{b}) }

func (e *encoder) writeRaw(p []byte) error {
	_, err := e.Write(p)
	return err
}

// write writes v, which is nested in the value that is being written.
func (e *encoder) write(c *coder, v reflect.Value) error {
	if e.stepsLeft == 0 {
		return e.codec.TooDeep()
	}
	e.stepsLeft--
	err := c.write(e, v)
	e.stepsLeft++
	return err
}

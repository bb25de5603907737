package msgpack

import (
	"bytes"
	"io"
	"reflect"
	"sync"

	vmsgpack "github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/corral/corral/internal/value/timezone"
)

// An input is the reader behind a decoder.
//
// Where the library expects a map and finds an extension, it steps into the extension's body and
// reads that as the map. scan has not validated the body, so that must not happen. The library
// otherwise reads a body with Read, so ReadByte fails at a fence: the start of a body that looks
// like a map or nil.
type input struct {
	data      []byte
	pos       int
	fences    []int // fences are positions in data, in ascending order.
	nextFence int   // nextFence is the index of the first fence that may still lie ahead.
}

func (in *input) rest() []byte { return in.data[in.pos:] }

func (in *input) Read(p []byte) (int, error) {
	n := copy(p, in.rest())
	in.pos += n
	if n == 0 && len(p) > 0 {
		return 0, io.EOF
	}
	return n, nil
}

func (in *input) ReadByte() (byte, error) {
	for ; in.nextFence < len(in.fences) && in.fences[in.nextFence] <= in.pos; in.nextFence++ {
		if in.fences[in.nextFence] == in.pos {
			return 0, errExtension
		}
	}
	if in.pos == len(in.data) {
		return 0, io.EOF
	}
	in.pos++
	return in.data[in.pos-1], nil
}

func (in *input) UnreadByte() error {
	in.pos--
	return nil
}

// A decoder holds the state of one Decode. Its input has passed scan, so lengths can be trusted.
type decoder struct {
	*vmsgpack.Decoder
	in        input
	cache     timezone.Scope
	inKey     bool // inKey is set while a map's key is being read.
	unchecked bool // See Codec.Unchecked.
}

var decoders = sync.Pool{New: func() any { return &decoder{Decoder: vmsgpack.NewDecoder(nil)} }}

func (d *decoder) peek() byte { return d.in.data[d.in.pos] }

// read decodes the next value into v, which must be zero. A nil leaves v zero.
func (d *decoder) read(c *coder, v reflect.Value) error {
	if d.peek() == msgpcode.Nil {
		d.in.pos++
		return nil
	}
	return c.read(d, v)
}

// skip consumes prefix and returns true if the remaining input starts with it.
func (d *decoder) skip(prefix []byte) bool {
	if !bytes.HasPrefix(d.in.rest(), prefix) {
		return false
	}
	d.in.pos += len(prefix)
	return true
}

// peekExtension returns the next value's body and where the value ends, if the value is an
// extension with that ID. Otherwise body is nil.
func (d *decoder) peekExtension(id int8) (body []byte, end int) {
	if first := d.peek(); msgpcode.IsExt(first) {
		idPos, size, _ := headers[first].parse(d.in.data, uint64(d.in.pos)+1)
		if int8(d.in.data[idPos]) == id {
			return d.in.data[idPos+1 : idPos+size], int(idPos + size)
		}
	}
	return nil, 0
}

func isMap(first byte) bool {
	return msgpcode.IsFixedMap(first) || first == msgpcode.Map16 || first == msgpcode.Map32
}

func isArray(first byte) bool {
	return msgpcode.IsFixedArray(first) || first == msgpcode.Array16 || first == msgpcode.Array32
}

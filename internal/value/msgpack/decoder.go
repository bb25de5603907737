package msgpack

import (
	"io"
	"reflect"
	"slices"
	"sync"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/corral/corral/internal/value/timezone"
)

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
	s.at += n
	if n == 0 && len(p) > 0 {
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

// A decoder's data has been scanned, so its lengths can be trusted.
type decoder struct {
	*msgpack.Decoder
	in    source
	cache timezone.Scope
	inKey bool // what it reads is part of a map's key

	unchecked bool // This is Codec.Unchecked.
}

var decoders = sync.Pool{New: func() any { return &decoder{Decoder: msgpack.NewDecoder(nil)} }}

func newDecoder(data []byte, c Codec) (*decoder, error) {
	d := decoders.Get().(*decoder)
	fences, err := c.scan(data, d.in.fences[:0])
	d.in = source{data: slices.Clip(data), fences: fences}
	d.cache = c.Cache
	d.unchecked = c.Unchecked
	d.Reset(&d.in)
	return d, err
}

func (d *decoder) release() {
	if len(d.in.data) <= MaxPooled {
		d.in.data = nil
		decoders.Put(d)
	}
}

func (d *decoder) peek() byte { return d.in.data[d.in.at] }

// read decodes the next value into v, which is zero. Nil stands for the zero value of any type.
func (d *decoder) read(c *coder, v reflect.Value) error {
	if d.peek() == msgpcode.Nil {
		d.in.at++
		return nil
	}
	return c.read(d, v)
}

// skip steps over prefix, if the data goes on with it.
func (d *decoder) skip(prefix []byte) bool {
	rest := d.in.rest()
	if len(rest) < len(prefix) || string(rest[:len(prefix)]) != string(prefix) {
		return false
	}
	d.in.at += len(prefix)
	return true
}

// extension returns the body of the next value, if that is an extension of type id.
func (d *decoder) extension(id int8) (body []byte, ok bool) {
	s, first := &d.in, d.peek()
	if !msgpcode.IsExt(first) {
		return nil, false
	}
	at, size, _ := forms[first-0xc0].read(s.data, uint64(s.at)+1)
	if int8(s.data[at]) != id {
		return nil, false
	}
	s.at = int(at + size)
	return s.data[at+1 : s.at], true
}

func isMap(first byte) bool {
	return msgpcode.IsFixedMap(first) || first == msgpcode.Map16 || first == msgpcode.Map32
}

func isArray(first byte) bool {
	return msgpcode.IsFixedArray(first) || first == msgpcode.Array16 || first == msgpcode.Array32
}

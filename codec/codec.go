package codec

import (
	"sync"

	"github.com/corral/corral/internal/value/msgpack"
)

// A Codec encodes and decodes values. It must be safe for concurrent use. A cache
// passes a pointer to its value type to both methods.
type Codec interface {
	// Append appends v's encoding to dst and returns the result.
	Append(dst []byte, v any) ([]byte, error)
	// Decode reads all of data into the zero value that v points to. It must
	// neither keep nor change data.
	Decode(data []byte, v any) error
}

// Limits bound what a codec accepts, in both directions. Zero or less is the
// default of each.
type Limits struct {
	// MaxBytes is the largest encoding, before compression. Default 64 MiB.
	MaxBytes int
	// MaxDepth is the deepest nesting of structs, maps and slices. Default 1000;
	// more than 10,000 counts as 10,000.
	MaxDepth int
}

// Msgpack returns a MessagePack codec. It writes exported fields by name, obeys
// `msgpack` tags and ignores `json` tags. With it, a cache gives a value back as it
// went in, and keeps it out of Redis if it would not: docs/values.md has the exceptions.
func Msgpack() Codec { return Limits{}.Msgpack() }

// JSON returns a codec that uses encoding/json. cache.New warns of the fields that it
// leaves out.
func JSON() Codec { return Limits{}.JSON() }

// Raw returns a codec that stores a string or a []byte as it is. Other types are errors.
func Raw() Codec { return Limits{}.Raw() }

// Snappy returns a codec that compresses what inner makes, unless that is small
// or does not shrink.
func Snappy(inner Codec) Codec { return Limits{}.Snappy(inner) }

// Msgpack is the function Msgpack with these limits.
func (l Limits) Msgpack() Codec { return msgpackCodec{msgpack.Codec{Limits: l.withDefaults()}} }

// JSON is the function JSON with these limits.
func (l Limits) JSON() Codec { return jsonCodec{l.withDefaults()} }

// Raw is the function Raw with these limits.
func (l Limits) Raw() Codec { return rawCodec{l.withDefaults()} }

// Snappy is the function Snappy with these limits. inner keeps its own.
func (l Limits) Snappy(inner Codec) Codec { return snappyCodec{l.withDefaults(), inner} }

func (l Limits) withDefaults() msgpack.Limits {
	if l.MaxBytes <= 0 {
		l.MaxBytes = 64 << 20
	}
	if l.MaxDepth <= 0 {
		l.MaxDepth = 1000
	}
	l.MaxDepth = min(l.MaxDepth, 10_000) // as in encoding/json, and well within a stack
	return msgpack.Limits(l)
}

var buffers = sync.Pool{New: func() any { return new([]byte) }}

func borrow(size int) *[]byte {
	buf := buffers.Get().(*[]byte)
	if cap(*buf) < size {
		*buf = make([]byte, size)
	}
	*buf = (*buf)[:size]
	return buf
}

func giveBack(buf *[]byte) {
	if cap(*buf) <= msgpack.MaxPooled {
		buffers.Put(buf)
	}
}

package codec

import "github.com/corral/corral/internal/value/msgpack"

// A Codec encodes and decodes values. It must be safe for concurrent use. A cache
// passes a pointer to its value type to both methods.
type Codec interface {
	// Append appends v's encoding to dst and returns the result.
	Append(dst []byte, v any) ([]byte, error)
	// Decode reads all of data into the zero value that v points to. It must
	// neither keep nor change data.
	Decode(data []byte, v any) error
}

// Limits bound what a codec accepts, when it encodes and when it decodes. A field that is zero or
// negative takes its default.
type Limits struct {
	// MaxBytes is the largest encoding, before compression. Default 64 MiB.
	MaxBytes int
	// MaxDepth is the deepest nesting of structs, maps and slices. Default 1000;
	// more than 10,000 counts as 10,000.
	MaxDepth int
}

// Msgpack returns a MessagePack codec. It writes exported fields by name, obeys
// `msgpack` tags and ignores `json` tags. With this codec, a cache returns a value
// equal to the one that it was given. A value that would not decode as equal stays out of Redis.
// docs/values.md lists the exceptions.
func Msgpack() Codec { return Limits{}.Msgpack() }

// JSON returns a codec that uses encoding/json. cache.New logs a warning about the fields that it
// leaves out.
func JSON() Codec { return Limits{}.JSON() }

// Raw returns a codec that stores a string or a []byte as it is. Other types are errors.
func Raw() Codec { return Limits{}.Raw() }

// Snappy returns a codec that compresses inner's output, unless the output is small or does
// not shrink.
func Snappy(inner Codec) Codec { return Limits{}.Snappy(inner) }

// Msgpack is like the function [Msgpack], with these limits.
func (l Limits) Msgpack() Codec { return msgpackCodec{msgpack.Codec{Limits: l.withDefaults()}} }

// JSON is like the function [JSON], with these limits.
func (l Limits) JSON() Codec { return jsonCodec{l.withDefaults()} }

// Raw is like the function [Raw], with these limits.
func (l Limits) Raw() Codec { return rawCodec{l.withDefaults()} }

// Snappy is like the function [Snappy], with these limits. The inner codec keeps its own limits.
func (l Limits) Snappy(inner Codec) Codec { return snappyCodec{l.withDefaults(), inner} }

func (l Limits) withDefaults() msgpack.Limits {
	if l.MaxBytes <= 0 {
		l.MaxBytes = 64 << 20
	}
	if l.MaxDepth <= 0 {
		l.MaxDepth = 1000
	}
	l.MaxDepth = min(l.MaxDepth, 10_000) // This is encoding/json's limit, and well within a stack.
	return msgpack.Limits(l)
}

package codec

import (
	"cmp"
	"fmt"
	"reflect"

	"github.com/corral/corral/internal/value/diff"
	"github.com/corral/corral/internal/value/msgpack"
	"github.com/corral/corral/internal/value/roundtrip"
	"github.com/corral/corral/internal/value/timezone"
	"github.com/corral/corral/internal/value/typeinfo"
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
	l.MaxBytes = cmp.Or(max(l.MaxBytes, 0), 64<<20)
	l.MaxDepth = cmp.Or(max(l.MaxDepth, 0), 1000)
	l.MaxDepth = min(l.MaxDepth, 10_000) // This is encoding/json's limit, and well within a stack.
	return msgpack.Limits(l)
}

// msgpackCodec adds a name and guarantees to the codec of the internal msgpack package.
type msgpackCodec struct{ msgpack.Codec }

func (msgpackCodec) String() string { return "msgpack" }

func (c msgpackCodec) Guarantees(cache string, t reflect.Type) (roundtrip.Guarantees, error) {
	report, err := typeinfo.Check(t)
	c.Cache = timezone.Scope(cache)
	g := roundtrip.Guarantees{Codec: c, Schema: report.Schema, Rules: msgpackRules, Exact: report.Exact, Lossless: true}
	if !report.Exact { // A writer that made no round-trip check may have changed such a value.
		c.Unchecked = true
		g.ForUnchecked = c
	}
	return g, err
}

var msgpackRules = &diff.Rules{Library: typeinfo.Msgpack, EncodesItself: typeinfo.EncodesItself, ZoneNames: true}

type rawCodec struct{ limits msgpack.Limits }

func (rawCodec) String() string { return "raw" }

func isBytes(v reflect.Value) bool {
	return v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8
}

func (c rawCodec) Append(dst []byte, v any) ([]byte, error) {
	value := reflect.Indirect(reflect.ValueOf(v))
	if value.Kind() != reflect.String && !isBytes(value) {
		return nil, fmt.Errorf("codec: Raw takes a string or a []byte, not %T", v)
	}
	if err := c.limits.CheckSize(value.Len()); err != nil {
		return nil, err
	}
	if isBytes(value) {
		return append(dst, value.Bytes()...), nil
	}
	return append(dst, value.String()...), nil
}

func (c rawCodec) Decode(data []byte, v any) error {
	if err := c.limits.CheckSize(len(data)); err != nil {
		return err
	}
	switch target := reflect.Indirect(reflect.ValueOf(v)); {
	case target.CanSet() && target.Kind() == reflect.String:
		target.SetString(string(data))
	case target.CanSet() && isBytes(target):
		target.SetBytes(append([]byte{}, data...))
	default:
		return fmt.Errorf("codec: Raw decodes into a *string or a *[]byte, not %T", v)
	}
	return nil
}

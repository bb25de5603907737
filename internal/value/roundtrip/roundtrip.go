// Package roundtrip stands between a cache and its codec, so that no value changes silently. When a
// value is stored, CheckedCodec makes a round-trip check: it encodes the value, decodes the bytes
// again and compares the two values.
package roundtrip

import (
	"errors"
	"fmt"
	"reflect"
	"sync/atomic"

	"github.com/corral/corral/internal/base/safecall"
	"github.com/corral/corral/internal/value/diff"
	"github.com/corral/corral/internal/value/msgpack"
	"github.com/corral/corral/internal/value/typeinfo"
)

// A Codec is a codec.Codec. It is declared again here because package codec imports this package.
type Codec interface {
	Append(dst []byte, v any) ([]byte, error)
	Decode(data []byte, v any) error
}

// Guarantees describe how a codec treats the values of one type.
type Guarantees struct {
	Codec    Codec       // Codec is the codec as configured for the cache.
	Schema   string      // Schema is what the encoded bytes depend on, beyond the Go type.
	Dropped  []string    // Dropped has the paths of the fields that always come back zero.
	Rules    *diff.Rules // Rules say which differences are allowed.
	Exact    bool        // No value can have any other difference, so none is compared.
	Lossless bool        // A value with any other difference must stay out of Redis.

	// ForUnchecked, if set, decodes the entries that lack the flag store.Flags.Checked. The cache
	// must then set that flag on the entries that it writes.
	ForUnchecked Codec
}

// GuaranteesOf returns c's guarantees for a cache with values of type t, or an error if c cannot
// encode t. Only Corral's own codecs state guarantees.
func GuaranteesOf(c Codec, cache string, t reflect.Type) (Guarantees, error) {
	type guarantor interface {
		Guarantees(cache string, t reflect.Type) (Guarantees, error)
	}
	if builtIn, ok := c.(guarantor); ok {
		return builtIn.Guarantees(cache, t)
	}
	return Guarantees{Codec: c, Rules: new(diff.Rules)}, nil
}

// A CheckedCodec encodes and decodes the values of one cache. Like a Codec, it takes pointers to
// values, and is safe for concurrent use.
type CheckedCodec struct {
	typeName   string
	guarantees Guarantees
	maxBytes   int
	warn       func(message string, args ...any)

	// warned is set once a lossy codec has changed a value. Later values are not compared.
	warned atomic.Bool
}

// New returns the CheckedCodec for a cache with values of type t. If c is lossy, warn is called
// once about the fields that c drops, and once about the first value that c changes.
func New(c Codec, cache string, t reflect.Type, maxBytes int, warn func(message string, args ...any)) (*CheckedCodec, error) {
	g, err := GuaranteesOf(c, cache, t)
	if err != nil {
		return nil, err
	}
	if len(g.Dropped) > 0 {
		warn("corral: unexported fields, and those that the codec's tag hides, are not cached and come back zero", "fields", g.Dropped)
	}
	return &CheckedCodec{typeName: t.String(), guarantees: g, maxBytes: maxBytes, warn: warn}, nil
}

// TypeName returns the name of the value type, which is the start of every Difference's path.
func (c *CheckedCodec) TypeName() string { return c.typeName }

// Schema returns what the encoded bytes depend on, beyond the codec's name and the value type.
func (c *CheckedCodec) Schema() string { return c.guarantees.Schema }

// MarksChecked reports whether the cache must set store.Flags.Checked on its entries.
func (c *CheckedCodec) MarksChecked() bool { return c.guarantees.ForUnchecked != nil }

// Decode reads data into the zero value that v points to. checked is the entry's Checked flag.
func (c *CheckedCodec) Decode(data []byte, checked bool, v any) (err error) {
	defer safecall.Recover(&err)
	if !checked && c.MarksChecked() {
		return c.withTypeName(c.guarantees.ForUnchecked.Decode(data, v))
	}
	return c.withTypeName(c.guarantees.Codec.Decode(data, v))
}

// An Outcome is the result of a round-trip check, and says where the value may be cached.
type Outcome uint8

// These are the outcomes of Encode.
const (
	Equal          Outcome = iota // The decoded value can be cached in place of the original.
	WithoutHandles                // The decoded value is equal, but lacks the original's unexported handles.
	LocalOnly                     // The value must stay out of Redis, but a copy may be kept in L1.
	Refused                       // The value must not be cached at all.
)

var errTooLarge = errors.New("over MaxValueBytes")

// Encode appends v's encoding to dst, and decodes it again into decoded. If the outcome is
// LocalOnly or Refused, the error says why. An error about a part of v is a *diff.Difference.
func (c *CheckedCodec) Encode(dst []byte, v, decoded any) ([]byte, Outcome, error) {
	encoded, lostHandles, err := c.roundTrip(dst, v, decoded)
	switch {
	case err == nil && lostHandles && c.guarantees.Lossless:
		return encoded, WithoutHandles, nil
	case err == nil:
		return encoded, Equal, nil
	case !c.guarantees.Lossless, errors.Is(err, errTooLarge), errors.Is(err, msgpack.ErrTooLarge):
		return nil, Refused, err
	}
	return nil, LocalOnly, err
}

func (c *CheckedCodec) roundTrip(dst []byte, v, decoded any) (_ []byte, lostHandles bool, err error) {
	defer safecall.Recover(&err)
	encoded, err := c.guarantees.Codec.Append(dst, v)
	if err != nil {
		return nil, false, c.withTypeName(err)
	}
	if size := len(encoded) - len(dst); size > c.maxBytes {
		return nil, false, fmt.Errorf("a value of %d bytes is %w, %d", size, errTooLarge, c.maxBytes)
	}
	if err := c.Decode(encoded[len(dst):], true, decoded); err != nil {
		return nil, false, err
	}
	if c.guarantees.Exact || c.warned.Load() {
		return encoded, false, nil
	}

	lostHandles, err = c.guarantees.Rules.CheckRoundTrip(v, decoded)
	if err != nil && c.guarantees.Lossless {
		return nil, false, c.withTypeName(err)
	}
	if err != nil && !c.warned.Swap(true) {
		c.warn("corral: the codec changes a value, which is cached as changed", "difference", c.withTypeName(err))
	}
	return encoded, lostHandles, nil
}

// Compare returns the first difference between two decoded values, as a *diff.Difference.
func (c *CheckedCodec) Compare(a, b any) (err error) {
	defer safecall.Recover(&err)
	return c.withTypeName(c.guarantees.Rules.Compare(a, b))
}

// withTypeName starts err's path, if it has one, with the name of the value type.
func (c *CheckedCodec) withTypeName(err error) error {
	if _, ok := err.(*typeinfo.PathError); !ok { //nolint:errorlint // A wrapped PathError must keep its wrapper's text.
		return err
	}
	return typeinfo.PrefixPath(c.typeName, err)
}

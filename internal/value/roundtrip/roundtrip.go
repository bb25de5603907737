// Package roundtrip takes a cache's values through its codec and back, and sees to it that
// none changes on the way without a word.
package roundtrip

import (
	"errors"
	"fmt"
	"reflect"
	"sync/atomic"

	"github.com/corral/corral/internal/base/safecall"
	"github.com/corral/corral/internal/value/diff"
	"github.com/corral/corral/internal/value/msgpack"
)

// A Codec is a codec.Codec.
type Codec interface {
	Append(dst []byte, v any) ([]byte, error)
	Decode(data []byte, v any) error
}

// Guarantees are what a codec does to the values of one type.
type Guarantees struct {
	Codec    Codec       // the one for a cache to call
	Schema   string      // what its bytes depend on, beyond the Go type
	Dropped  []string    // fields that come back zero
	Rules    *diff.Rules // which other differences are to be expected
	Exact    bool        // there are no others, so values need not be compared
	Faithful bool        // a value with any other is to stay out of Redis

	// ForUnchecked, unless nil, decodes the entries that lack the note store.Notes.Checked. The
	// cache must then put that note on its own.
	ForUnchecked Codec
}

var unknownRules diff.Rules

// GuaranteesOf returns c's terms for a cache of t, or why it cannot take t. Only Corral's own
// codecs state any.
func GuaranteesOf(c Codec, cache string, t reflect.Type) (Guarantees, error) {
	if own, ok := c.(interface {
		Terms(cache string, t reflect.Type) (Guarantees, error)
	}); ok {
		return own.Terms(cache, t)
	}
	return Guarantees{Codec: c, Rules: &unknownRules}, nil
}

// A CheckedCodec is the way of one cache's values through its codec. Like the codec, it takes
// pointers to them. It is safe for concurrent use.
type CheckedCodec struct {
	name     string // of the values' type
	terms    Guarantees
	maxBytes int
	warn     func(message string, args ...any)

	warned atomic.Bool // of a difference that an unfaithful codec made
}

// New returns the Route of a cache's values, of type t, through c. warn hears once of each
// change that is let through.
func New(c Codec, cache string, t reflect.Type, maxBytes int, warn func(message string, args ...any)) (*CheckedCodec, error) {
	terms, err := GuaranteesOf(c, cache, t)
	if err != nil {
		return nil, err
	}
	if len(terms.Dropped) > 0 {
		warn("corral: unexported fields, and those that the codec's tag hides, are not cached and come back zero", "fields", terms.Dropped)
	}
	return &CheckedCodec{name: t.String(), terms: terms, maxBytes: maxBytes, warn: warn}, nil
}

// Schema returns what the codec's bytes depend on, beyond its name and the type.
func (r *CheckedCodec) Schema() string { return r.terms.Schema }

// MarksChecked reports whether the cache's entries are to carry the note store.Notes.Checked.
func (r *CheckedCodec) MarksChecked() bool { return r.terms.ForUnchecked != nil }

// Decode reads data into the zero value that v points to. checked is the note of its entry.
func (r *CheckedCodec) Decode(data []byte, checked bool, v any) (err error) {
	defer safecall.Recover(&err)
	if !checked && r.MarksChecked() {
		return r.located(r.terms.ForUnchecked.Decode(data, v))
	}
	return r.located(r.terms.Codec.Decode(data, v))
}

// An Outcome says what may become of a value that Take has tried.
type Outcome uint8

// These are the outcomes.
const (
	Whole          Outcome = iota // The decoded value equals the original.
	WithoutHandles                // It does, but for the original's unexported handles.
	LocalOnly                     // The value must stay out of Redis, and a copy of it may be kept in L1.
	Refused                       // The value must not be cached at all.
)

// Encode appends v's encoding to dst, and decodes it into back. If the outcome is LocalOnly or
// Refused, the error says why. One about a part of v is a *diff.Finding.
func (r *CheckedCodec) Encode(dst []byte, v, back any) ([]byte, Outcome, error) {
	encoded, trip, err := r.roundTrip(dst, v, back)
	switch {
	case err == nil && trip.LostHandles && r.terms.Faithful:
		return encoded, WithoutHandles, nil
	case err == nil:
		return encoded, Whole, nil
	case !r.terms.Faithful || errors.Is(err, errTooLarge) || errors.Is(err, msgpack.ErrTooLarge):
		return nil, Refused, err
	}
	return nil, LocalOnly, err
}

var errTooLarge = errors.New("over MaxValueBytes")

func (r *CheckedCodec) roundTrip(dst []byte, v, back any) (_ []byte, trip diff.Trip, err error) {
	defer safecall.Recover(&err)
	encoded, err := r.terms.Codec.Append(dst, v)
	if err != nil {
		return nil, trip, r.located(err)
	}
	if size := len(encoded) - len(dst); size > r.maxBytes {
		return nil, trip, fmt.Errorf("a value of %d bytes is %w, %d", size, errTooLarge, r.maxBytes)
	}
	if err := r.Decode(encoded[len(dst):], true, back); err != nil {
		return nil, trip, err
	}
	if r.terms.Exact || r.warned.Load() {
		return encoded, trip, nil
	}
	trip, err = r.terms.Rules.CheckTrip(v, back)
	switch {
	case err != nil && r.terms.Faithful:
		return nil, trip, r.located(err)
	case err != nil && !r.warned.Swap(true):
		r.warn("corral: the codec changes a value, which is cached as changed", "difference", r.located(err))
	}
	return encoded, trip, nil
}

// Name returns that of the values' type, with which the path of a Finding starts.
func (r *CheckedCodec) Name() string { return r.name }

// Compare returns the first difference between two decoded values, as a *diff.Finding.
func (r *CheckedCodec) Compare(a, b any) (err error) {
	defer safecall.Recover(&err)
	return r.located(r.terms.Rules.Compare(a, b))
}

// located starts the path of a Finding with the type's name.
func (r *CheckedCodec) located(err error) error {
	if _, ok := err.(*diff.Difference); !ok { //nolint:errorlint // a wrapped one keeps its wrapper's words
		return err
	}
	return diff.In(r.name, err)
}

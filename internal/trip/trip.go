// Package trip takes a cache's values through its codec and back, and sees to it that
// none changes on the way without a word.
package trip

import (
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"

	"github.com/corral/corral/internal/contain"
	"github.com/corral/corral/internal/diff"
)

// A Codec is a codec.Codec.
type Codec interface {
	Append(dst []byte, v any) ([]byte, error)
	Decode(data []byte, v any) error
}

// Terms are what a codec does to the values of one type.
type Terms struct {
	Codec    Codec       // the one for a cache to call
	Schema   string      // what its bytes depend on, beyond the Go type
	Dropped  []string    // fields that come back zero
	Rules    *diff.Rules // which other differences are to be expected
	Exact    bool        // there are no others, so values need not be compared
	Faithful bool        // a value with any other is not to be cached
}

var unknownRules diff.Rules

// TermsOf returns c's terms for a cache of t, or why it cannot take t. Only Corral's own codecs
// state any.
func TermsOf(c Codec, cache string, t reflect.Type) (Terms, error) {
	if own, ok := c.(interface {
		Terms(cache string, t reflect.Type) (Terms, error)
	}); ok {
		return own.Terms(cache, t)
	}
	return Terms{Codec: c, Rules: &unknownRules}, nil
}

// A Route is the way of one cache's values through its codec. Like the codec, it takes
// pointers to them. It is safe for concurrent use.
type Route struct {
	name     string // of the values' type
	terms    Terms
	maxBytes int
	warn     func(message string, args ...any)

	warned  atomic.Bool // of a difference that an unfaithful codec made
	excused sync.Map    // the types whose excuse has been logged
}

// New returns the Route of a cache's values, of type t, through c. warn hears once of each
// change that is let through.
func New(c Codec, cache string, t reflect.Type, maxBytes int, warn func(message string, args ...any)) (*Route, error) {
	terms, err := TermsOf(c, cache, t)
	if err != nil {
		return nil, err
	}
	if len(terms.Dropped) > 0 {
		warn("corral: unexported fields, and those that the codec's tag hides, are not cached and come back zero", "fields", terms.Dropped)
	}
	return &Route{name: t.String(), terms: terms, maxBytes: maxBytes, warn: warn}, nil
}

// Schema returns what the codec's bytes depend on, beyond its name and the type.
func (r *Route) Schema() string { return r.terms.Schema }

// Decode reads data into the zero value that v points to.
func (r *Route) Decode(data []byte, v any) (err error) {
	defer contain.Recover(&err)
	return r.located(r.terms.Codec.Decode(data, v))
}

// Take appends v's encoding to dst, and decodes it into back. After an error v must not
// be cached. One about a part of v is a *diff.Finding.
func (r *Route) Take(dst []byte, v, back any) (_ []byte, err error) {
	defer contain.Recover(&err)
	whole, err := r.terms.Codec.Append(dst, v)
	if err != nil {
		return nil, r.located(err)
	}
	if size := len(whole) - len(dst); size > r.maxBytes {
		return nil, fmt.Errorf("a value of %d bytes is over MaxValueBytes, %d", size, r.maxBytes)
	}
	if err := r.Decode(whole[len(dst):], back); err != nil {
		return nil, err
	}
	if r.terms.Exact || r.warned.Load() {
		return whole, nil
	}
	switch err := r.checkTrip(v, back); {
	case err != nil && r.terms.Faithful:
		return nil, err
	case err != nil && !r.warned.Swap(true):
		r.warn("corral: the codec changes a value, which is cached as changed", "difference", err)
	}
	return whole, nil
}

// Name returns that of the values' type, with which the path of a Finding starts.
func (r *Route) Name() string { return r.name }

// Compare returns the first difference between two decoded values, as a *diff.Finding.
func (r *Route) Compare(a, b any) (err error) {
	defer contain.Recover(&err)
	_, err = r.terms.Rules.Compare(a, b)
	return r.located(err)
}

func (r *Route) checkTrip(v, back any) error {
	excuses, err := r.terms.Rules.Compare(v, back)
	for _, excuse := range excuses {
		if _, logged := r.excused.LoadOrStore(excuse.Type, true); !logged {
			r.warn("corral: a struct in an interface comes back as a map, and is cached all the same", "difference", r.located(excuse.Finding))
		}
	}
	return r.located(err)
}

// located starts the path of a Finding with the type's name.
func (r *Route) located(err error) error {
	if _, ok := err.(*diff.Finding); !ok { //nolint:errorlint // a wrapped one keeps its wrapper's words
		return err
	}
	return diff.In(r.name, err)
}

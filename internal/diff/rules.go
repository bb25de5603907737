package diff

import (
	"reflect"
	"strings"
	"sync"

	"github.com/corral/corral/internal/shape"
)

// Rules say which differences are expected of a codec. The zero value expects none.
// Fields tagged `msgpack:"-"`, locks and monotonic readings are never compared.
type Rules struct {
	// Format says which fields the codec leaves out. They are not compared, except
	// inside an Opaque type, which encodes itself and is to come back whole.
	Format *shape.Format
	Opaque func(reflect.Type) bool
	// Loosened reports whether a struct in an interface may come back as another type.
	Loosened func(reflect.Type) bool

	plans sync.Map // reflect.Type to *plan
}

// A plan is what the Rules make of a type.
type plan struct {
	opaque   bool
	loosened bool
	standard reflect.Type
	fields   []field
	locks    []int // the fields that guard the others
}

type field struct {
	index   int
	step    string
	leftOut bool
}

func (r *Rules) planOf(t reflect.Type) *plan {
	if known, ok := r.plans.Load(t); ok {
		return known.(*plan)
	}
	p := &plan{opaque: r.Opaque != nil && r.Opaque(t), standard: shape.Standard(t)}
	if t.Kind() == reflect.Struct {
		p.loosened = r.Loosened != nil && r.Loosened(t)
		for f := range t.Fields() {
			if shape.IsLock(f.Type) {
				p.locks = append(p.locks, f.Index[0])
			} else if !isBookkeeping(t, f) {
				// A message of protobuf's opaque API has nothing but these.
				leftOut := r.Format != nil && !r.Format.Writes(f) && !strings.HasPrefix(f.Name, "xxx_hidden_")
				p.fields = append(p.fields, field{f.Index[0], "." + f.Name, leftOut})
			}
		}
	}
	r.plans.Store(t, p)
	return p
}

// isBookkeeping reports whether f, of struct t, is no part of t's value.
func isBookkeeping(t reflect.Type, f reflect.StructField) bool {
	return shape.Ignored(f) || f.Type == reflect.TypeFor[sync.Once]() || shape.IsMessage(t) && (f.Name == "state" || f.Name == "sizeCache")
}

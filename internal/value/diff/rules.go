package diff

import (
	"reflect"
	"strings"
	"sync"

	"github.com/corral/corral/internal/value/typeinfo"
)

// Rules say which differences are expected of a codec. The zero value expects none. Fields tagged
// `msgpack:"-"`, unexported handles and monotonic readings are never compared.
type Rules struct {
	// Format says which fields the codec does not write.
	Format *typeinfo.Format
	// Drops means that those fields are not compared, except inside an Opaque type, which encodes
	// itself and is to come back whole.
	Drops  bool
	Opaque func(reflect.Type) bool
	// ZoneNames means that a time must keep its named zone, and not just its offset.
	ZoneNames bool

	plans sync.Map // reflect.Type to *plan
}

// A plan is what the Rules make of a type.
type plan struct {
	opaque   bool
	standard reflect.Type
	fields   []field
	locks    []int // the fields that guard the others
}

type field struct {
	index        int
	step         string
	hidden       bool  // The codec does not write it.
	leftOut      bool  // It is hidden, and expected to come back zero.
	whyUnencoded error // It is what to report if the field is hidden, and not zero.
}

func (r *Rules) planOf(t reflect.Type) *plan {
	if known, ok := r.plans.Load(t); ok {
		return known.(*plan)
	}
	p := &plan{opaque: r.Opaque != nil && r.Opaque(t), standard: typeinfo.Standard(t)}
	if t.Kind() == reflect.Struct {
		for f := range t.Fields() {
			if typeinfo.IsLock(f.Type) {
				p.locks = append(p.locks, f.Index[0])
			} else if !isBookkeeping(t, f) {
				p.fields = append(p.fields, r.planField(t, f))
			}
		}
	}
	r.plans.Store(t, p)
	return p
}

func (r *Rules) planField(t reflect.Type, f reflect.StructField) field {
	planned := field{index: f.Index[0], step: "." + f.Name, hidden: !f.IsExported(), whyUnencoded: errUnexported}
	if r.Format != nil {
		planned.hidden = !r.Format.Writes(f)
	}
	// A message of protobuf's opaque API has nothing but such fields.
	planned.leftOut = planned.hidden && r.Drops && !strings.HasPrefix(f.Name, "xxx_hidden_")
	if typeinfo.IsMessage(t) {
		planned.whyUnencoded = errInMessage
	}
	return planned
}

// isBookkeeping reports whether f, of struct t, is no part of t's value.
func isBookkeeping(t reflect.Type, f reflect.StructField) bool {
	return typeinfo.Ignored(f) || f.Type == reflect.TypeFor[sync.Once]() || typeinfo.IsMessage(t) && (f.Name == "state" || f.Name == "sizeCache")
}

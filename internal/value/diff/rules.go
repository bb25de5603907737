package diff

import (
	"reflect"
	"strings"
	"sync"

	"github.com/corral/corral/internal/value/typeinfo"
)

// Rules say which differences a codec is allowed to make. The zero value allows the fewest. Fields
// tagged `msgpack:"-"`, unexported handles and monotonic clock readings are never compared.
type Rules struct {
	// Library says which fields the codec skips. It is nil for an unknown codec.
	Library *typeinfo.Library
	// AllowSkipped means that skipped fields are not compared, except inside a type that encodes
	// itself, whose marshaler must restore all of it.
	AllowSkipped bool
	// EncodesItself reports whether the codec may write a type other than part by part.
	EncodesItself func(reflect.Type) bool
	// ZoneNames means that a time must keep its named zone, and not just its offset.
	ZoneNames bool

	plans typeinfo.Memo[reflect.Type, *plan]
}

// A plan says how one type is compared.
type plan struct {
	encodesItself bool
	standard      reflect.Type // standard is the result of typeinfo.Standard.
	fields        []field
	locks         []int // locks holds the indexes of a struct's mutexes.
}

type field struct {
	index        int
	pathStep     string
	skipped      bool  // The codec does not write the field.
	mayBeDropped bool  // The field is skipped, and the Rules allow it to come back zero.
	errSkipped   error // errSkipped is the reason to report if a skipped field differs.
}

func (r *Rules) planOf(t reflect.Type) *plan { return r.plans.Get(t, r.newPlan) }

func (r *Rules) newPlan(t reflect.Type) *plan {
	p := &plan{encodesItself: r.EncodesItself != nil && r.EncodesItself(t), standard: typeinfo.Standard(t)}
	if t.Kind() == reflect.Struct {
		for f := range t.Fields() {
			if typeinfo.IsLock(f.Type) {
				p.locks = append(p.locks, f.Index[0])
			} else if !isBookkeeping(t, f) {
				p.fields = append(p.fields, r.planField(t, f))
			}
		}
	}
	return p
}

func (r *Rules) planField(t reflect.Type, f reflect.StructField) field {
	planned := field{index: f.Index[0], pathStep: "." + f.Name, skipped: !f.IsExported(), errSkipped: errUnexported}
	if r.Library != nil {
		planned.skipped = !r.Library.Writes(f)
	}
	// A message that uses protobuf's opaque API keeps all its data in fields with this prefix.
	isMessageData := strings.HasPrefix(f.Name, "xxx_hidden_")
	planned.mayBeDropped = planned.skipped && r.AllowSkipped && !isMessageData
	if typeinfo.IsMessage(t) {
		planned.errSkipped = errInMessage
	}
	return planned
}

// isBookkeeping reports whether field f is not part of the data of struct t.
func isBookkeeping(t reflect.Type, f reflect.StructField) bool {
	isMessageCache := typeinfo.IsMessage(t) && (f.Name == "state" || f.Name == "sizeCache")
	return isMessageCache || typeinfo.Ignored(f) || f.Type == reflect.TypeFor[sync.Once]()
}

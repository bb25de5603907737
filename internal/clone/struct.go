package clone

import (
	"reflect"
	"slices"

	"github.com/corral/corral/internal/shape"
)

type field struct {
	index int
	plan  *plan
}

// planStruct assigns a struct whole and then mends the fields that need it, unless it is guarded.
func (p *plan) planStruct(t reflect.Type) {
	var fields []field
	for f := range t.Fields() {
		own := planOf(f.Type)
		if isMessageBookkeeping(t, f) {
			own = leftZero
		}
		fields, p.guarded = append(fields, field{f.Index[0], own}), p.guarded || own.guarded
	}
	fields = slices.DeleteFunc(fields, func(f field) bool { return f.plan == leftZero || !p.guarded && f.plan.copy == nil })
	if len(fields) == 0 && !p.guarded {
		return
	}
	pointedTo := leadsTo(t, t, make(map[reflect.Type]bool))
	p.copy = func(w *walk, dst, src reflect.Value) {
		if pointedTo {
			w.settle(p, dst, src)
		}
		if !p.guarded {
			dst.Set(src)
		}
		for _, f := range fields {
			f.plan.into(w, shape.Opened(dst.Field(f.index)), shape.Opened(src.Field(f.index)))
		}
	}
}

// leadsTo reports whether a pointer to target can be reached from a t, other than through an interface.
func leadsTo(t, target reflect.Type, seen map[reflect.Type]bool) bool {
	if seen[t] {
		return false
	}
	switch seen[t] = true; t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return t.Kind() == reflect.Pointer && t.Elem() == target || leadsTo(t.Elem(), target, seen)
	case reflect.Struct:
		for f := range t.Fields() {
			if leadsTo(f.Type, target, seen) {
				return true
			}
		}
	}
	return false
}

package deepcopy

import (
	"reflect"
	"slices"
	"sync"
	"unsafe"

	"github.com/corral/corral/internal/value/typeinfo"
)

type field struct {
	offset uintptr
	plan   *plan
}

// planStruct has a struct assigned whole, and then copies the fields that need more. A guarded
// struct is copied field by field.
func (r *Rules) planStruct(p *plan) {
	if r.omits && typeinfo.EncodesItself(p.Type) { // Its marshaler may keep the fields that are tagged.
		whole := Detached.planOf(p.Type)
		p.copy = whole.copy
		p.guarded = whole.guarded
		p.pointedInto = whole.pointedInto
		return
	}
	var fields, locks []field
	for f := range p.Fields() {
		own := r.planField(p.Type, f)
		fields = append(fields, field{f.Offset, own})
		p.guarded = p.guarded || own.guarded
		p.pointedInto = p.pointedInto || own.pointedInto
		if r.locks && typeinfo.IsLock(f.Type) {
			locks = append(locks, field{f.Offset, &plan{Type: f.Type}})
		}
	}
	fields = slices.DeleteFunc(fields, func(f field) bool { return f.plan == leftZero || !p.guarded && f.plan.copy == nil })
	if len(fields) == 0 && !p.guarded {
		return
	}
	if flat := flatSlicesOf(fields); flat != nil && !p.guarded && len(locks) == 0 {
		p.flat = flat
		p.copy = flat.copyOne
		return
	}
	pointsToItself := typeinfo.Reaches(p.Type, func(t reflect.Type) bool { return t.Kind() == reflect.Pointer && t.Elem() == p.Type })
	p.pointedInto = p.pointedInto || pointsToItself
	p.copy = func(w *walk, dst, src unsafe.Pointer) {
		if pointsToItself {
			w.settle(p, dst, src)
		}
		for _, f := range fields {
			if p.guarded {
				f.plan.into(w, unsafe.Add(dst, f.offset), unsafe.Add(src, f.offset))
			} else {
				f.plan.copy(w, unsafe.Add(dst, f.offset), unsafe.Add(src, f.offset))
			}
		}
	}
	for _, lock := range locks {
		p.copy = underLock(lock, p.copy, typeinfo.Reaches(p.Type, mayBeMap))
	}
}

func (r *Rules) planField(holder reflect.Type, f reflect.StructField) *plan {
	own := r.planOf(f.Type)
	switch {
	case isMessageBookkeeping(holder, f), r.omits && typeinfo.Ignored(f):
		return leftZero
	case r.omits && f.Type == reflect.TypeFor[sync.Once]() && slices.ContainsFunc(slices.Collect(holder.Fields()), typeinfo.Ignored):
		return leftZero // It may have filled in a field that the copy lacks.
	case own.copy == nil, f.IsExported() && !typeinfo.Ignored(f):
		return own
	case f.Type.Kind() == reflect.Interface:
		return &plan{Type: f.Type, copy: r.interfaceCopier(f.Type, holder)}
	case typeinfo.IsService(holder, f.Type, f.Type):
		return &plan{Type: f.Type, copy: r.serviceCopier(f.Type)}
	}
	return own
}

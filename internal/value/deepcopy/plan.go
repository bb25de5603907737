package deepcopy

import (
	"reflect"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"github.com/corral/corral/internal/value/typeinfo"
)

// A copyFunc makes the value at dst a deep copy of the value at src. On entry, dst is zero if the
// plan is fieldwise, and otherwise a shallow copy. If the walk has to repeat (see walk.misplaced),
// dst may instead hold the result of the previous round.
type copyFunc func(w *walk, dst, src unsafe.Pointer)

// A plan says how one type is copied.
type plan struct {
	reflect.Type
	// copy is nil if an assignment is already a deep copy.
	copy copyFunc
	// flat is set if copy only replaces slices of strings or numbers.
	flat flatSlices
	// fieldwise means that the type must not be copied by assignment. It has parts, such as a
	// mutex, that other goroutines may be writing or that must stay zero in the copy.
	fieldwise bool
	// selfPointing means that a value can hold a pointer to itself, or to one of its fields.
	selfPointing bool

	workspaces sync.Pool
}

func (r *Rules) planOf(t reflect.Type) *plan { return r.plans.Get(t, r.newPlan) }

// lazyPlan delays planning t until the first use, so that planning a recursive type ends.
func (r *Rules) lazyPlan(t reflect.Type) func() *plan {
	return sync.OnceValue(func() *plan { return r.planOf(t) })
}

// at returns the value of p's type at an address.
func (p *plan) at(address unsafe.Pointer) reflect.Value {
	return reflect.NewAt(p.Type, address).Elem()
}

// into copies the value at src to dst, which is zero or holds the copy from an earlier round.
func (p *plan) into(w *walk, dst, src unsafe.Pointer) {
	if !p.fieldwise {
		p.at(dst).Set(p.at(src))
	}
	if p.copy != nil {
		p.copy(w, dst, src)
	}
}

func (r *Rules) newPlan(t reflect.Type) *plan {
	p := &plan{Type: t}
	if r.planSpecial(p) {
		return p
	}

	switch kind := t.Kind(); {
	case kind == reflect.String && r.copyStrings:
		p.copy = copyString
	case kind == reflect.Struct:
		r.planStruct(p)
	case kind == reflect.Array:
		r.planArray(p)
	case kind == reflect.Interface:
		p.copy = r.interfaceCopier(t, nil)
	case kind == reflect.Pointer && r.copyReferences:
		p.copy = r.pointerCopier(t)
	case kind == reflect.Slice && r.copyReferences:
		p.copy = r.sliceCopier(p)
		p.flat = r.flatSliceOf(t)
		if p.flat != nil {
			p.copy = p.flat.copyOne
		}
	case kind == reflect.Map && r.copyReferences:
		p.copy = r.mapCopier(p)
	}
	return p
}

func copyString(_ *walk, dst, src unsafe.Pointer) {
	*(*string)(dst) = strings.Clone(*(*string)(src))
}

func (r *Rules) planArray(p *plan) {
	elem := r.planOf(p.Elem())
	if elem.copy == nil {
		return
	}
	p.fieldwise = elem.fieldwise
	p.selfPointing = elem.selfPointing
	p.copy = func(w *walk, dst, src unsafe.Pointer) { elem.copyElements(w, dst, src, p.Len()) }
}

// copyElements completes the copies of n values of p's type that are adjacent in memory.
func (p *plan) copyElements(w *walk, dst, src unsafe.Pointer, n int) {
	size := p.Size()
	if p.flat != nil {
		p.flat.detach(dst, uintptr(n), size)
		return
	}
	for i := range uintptr(n) {
		p.copy(w, unsafe.Add(dst, i*size), unsafe.Add(src, i*size))
	}
}

type field struct {
	offset uintptr
	plan   *plan
}

// planStruct plans a struct. The copy normally starts from an assignment, and then visits only the
// fields that need more. In a fieldwise struct it visits every field.
func (r *Rules) planStruct(p *plan) {
	if r.omitIgnored && typeinfo.EncodesItself(p.Type) { // The struct's marshaler may write ignored fields.
		detached := Detached.planOf(p.Type)
		p.copy = detached.copy
		p.fieldwise = detached.fieldwise
		p.selfPointing = detached.selfPointing
		return
	}

	var fields, locks []field
	for f := range p.Fields() {
		fieldPlan := r.planField(p.Type, f)
		p.fieldwise = p.fieldwise || fieldPlan.fieldwise
		p.selfPointing = p.selfPointing || fieldPlan.selfPointing
		if fieldPlan != leftZero {
			fields = append(fields, field{f.Offset, fieldPlan})
		}
		if r.takeLocks && typeinfo.IsLock(f.Type) {
			locks = append(locks, field{f.Offset, &plan{Type: f.Type}})
		}
	}

	if !p.fieldwise {
		fields = slices.DeleteFunc(fields, func(f field) bool { return f.plan.copy == nil })
		if len(fields) == 0 {
			return
		}
		if flat := flatSlicesOf(fields); flat != nil && len(locks) == 0 {
			p.flat = flat
			p.copy = flat.copyOne
			return
		}
	}

	isPointerToStruct := func(t reflect.Type) bool { return t.Kind() == reflect.Pointer && t.Elem() == p.Type }
	pointsToItself := typeinfo.Reaches(p.Type, isPointerToStruct)
	p.selfPointing = p.selfPointing || pointsToItself
	p.copy = func(w *walk, dst, src unsafe.Pointer) {
		if pointsToItself {
			w.redirect(p, dst, src)
		}
		for _, f := range fields {
			if p.fieldwise {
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
	typePlan := r.planOf(f.Type)
	switch {
	case typeinfo.IsMessageBookkeeping(holder, f), r.omitIgnored && typeinfo.Ignored(f):
		return leftZero
	case r.omitIgnored && f.Type == reflect.TypeFor[sync.Once]() && hasIgnoredField(holder):
		return leftZero // The Once may have filled in a field that the copy omits, so it must run again.
	case typePlan.copy == nil, f.IsExported() && !typeinfo.Ignored(f):
		return typePlan
	case f.Type.Kind() == reflect.Interface:
		return &plan{Type: f.Type, copy: r.interfaceCopier(f.Type, holder)}
	case typeinfo.IsSharedObject(holder, f.Type, f.Type):
		return &plan{Type: f.Type, copy: r.sharedObjectCopier(f.Type)}
	}
	return typePlan
}

func hasIgnoredField(t reflect.Type) bool {
	return slices.ContainsFunc(slices.Collect(t.Fields()), typeinfo.Ignored)
}

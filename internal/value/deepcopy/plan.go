package deepcopy

import (
	"reflect"
	"strings"
	"sync"
	"unsafe"
)

// A copier completes the copy at dst of the value at src. dst has src's own bits or an earlier
// copy, except that it starts as zero if the plan is guarded.
type copier func(w *walk, dst, src unsafe.Pointer)

// A plan is how one type is copied.
type plan struct {
	reflect.Type
	copy copier // It is nil if an assignment does all.
	// flat is set if copy does no more than replace those slices.
	flat *flatSlices
	// guarded means that parts of the type must not even be read, since others may be changing
	// them. A mutex is one.
	guarded bool
	// pointedInto means that a value can hold a pointer to itself, or to one of its fields.
	pointedInto bool

	workspaces sync.Pool
}

func (r *Rules) planOf(t reflect.Type) *plan {
	p, found := r.plans.Load(t)
	if !found {
		p, _ = r.plans.LoadOrStore(t, r.newPlan(t))
	}
	return p.(*plan)
}

// later puts off planning until the first use, which lets a type contain itself.
func (r *Rules) later(t reflect.Type) func() *plan {
	return sync.OnceValue(func() *plan { return r.planOf(t) })
}

// at returns the value of p's type at an address.
func (p *plan) at(address unsafe.Pointer) reflect.Value {
	return reflect.NewAt(p.Type, address).Elem()
}

// into copies the value at src to dst, which is zero or has an earlier copy.
func (p *plan) into(w *walk, dst, src unsafe.Pointer) {
	if !p.guarded {
		p.at(dst).Set(p.at(src))
	}
	if p.copy != nil {
		p.copy(w, dst, src)
	}
}

func (r *Rules) newPlan(t reflect.Type) *plan {
	p := &plan{Type: t}
	switch kind := t.Kind(); {
	case r.planSpecial(p):
	case kind == reflect.String && r.strings:
		p.copy = copyString
	case kind == reflect.Struct:
		r.planStruct(p)
	case kind == reflect.Array:
		r.planArray(p)
	case kind == reflect.Interface:
		p.copy = r.interfaceCopier(t, nil)
	case kind == reflect.Pointer && r.references:
		p.copy = r.pointerCopier(t)
	case kind == reflect.Slice && r.references:
		p.copy = r.sliceCopier(p)
		p.flat = r.flatSliceOf(t)
		if p.flat != nil {
			p.copy = p.flat.copyOne
		}
	case kind == reflect.Map && r.references:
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
	p.guarded = elem.guarded
	p.pointedInto = elem.pointedInto
	p.copy = func(w *walk, dst, src unsafe.Pointer) { elem.copyElements(w, dst, src, p.Len()) }
}

// copyElements completes the copies of n values of p's type that lie side by side.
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

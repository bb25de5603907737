package clone

import (
	"reflect"
	"sync"

	"github.com/corral/corral/internal/shape"
)

// A copier makes dst a copy of src. dst is zero, or has src's own bits, or an earlier copy. A struct or an array has an address.
type copier func(w *walk, dst, src reflect.Value)

// A plan is how one type is copied.
type plan struct {
	copy copier // nil if an assignment does it
	// guarded means that parts of it must not even be read, since others may be changing them: a mutex, for one.
	guarded bool
}

var plans sync.Map // by reflect.Type

func planOf(t reflect.Type) *plan {
	p, found := plans.Load(t)
	if !found {
		p, _ = plans.LoadOrStore(t, newPlan(t))
	}
	return p.(*plan)
}

// later puts off planning until the first use, which lets a type contain itself.
func later(t reflect.Type) func() *plan { return sync.OnceValue(func() *plan { return planOf(t) }) }

func (p *plan) into(w *walk, dst, src reflect.Value) {
	if p.copy == nil {
		dst.Set(src)
	} else {
		p.copy(w, dst, src)
	}
}

func newPlan(t reflect.Type) *plan {
	p := specialPlan(t)
	if p != nil {
		return p
	}
	switch p = new(plan); t.Kind() {
	case reflect.Pointer:
		p.copy = pointerCopier(t.Elem())
	case reflect.Interface:
		p.copy = copyInterface
	case reflect.Slice:
		p.copy = sliceCopier(p, t)
	case reflect.Map:
		p.copy = mapCopier(p, t)
	case reflect.Array:
		if elem := planOf(t.Elem()); elem.copy != nil {
			p.copy, p.guarded = elem.copyElements, elem.guarded
		}
	case reflect.Struct:
		p.planStruct(t)
	}
	return p
}

func pointerCopier(target reflect.Type) copier {
	elem := later(target)
	return func(w *walk, dst, src reflect.Value) {
		if !src.IsNil() && w.replicaOf(origin{src.UnsafePointer(), elem(), alone}, dst, func() reflect.Value { return reflect.New(target) }) {
			elem().into(w, dst.Elem(), src.Elem())
		}
	}
}

func copyInterface(w *walk, dst, src reflect.Value) {
	if src.IsNil() {
		return
	}
	held := src.Elem()
	p := planOf(held.Type())
	if p.copy == nil {
		dst.Set(src)
		return
	}
	if held.Kind() == reflect.Struct || held.Kind() == reflect.Array {
		held = shape.Addressable(held)
	}
	box := reflect.New(held.Type()).Elem()
	p.copy(w, box, held)
	dst.Set(box)
}

func sliceCopier(p *plan, t reflect.Type) copier {
	elem := later(t.Elem())
	return func(w *walk, dst, src reflect.Value) {
		switch n := src.Len(); {
		case src.IsNil():
		case n == 0:
			dst.Set(reflect.MakeSlice(t, 0, 0))
		case elem().copy == nil:
			dst.SetZero()
			dst.Grow(n) // unlike MakeSlice, it allocates no header
			dst.SetLen(n)
			dst.SetCap(n)
			reflect.Copy(dst, src)
		case w.replicaOf(origin{src.UnsafePointer(), p, n}, dst, func() reflect.Value { return reflect.MakeSlice(t, n, n) }):
			elem().copyElements(w, dst, src)
		}
	}
}

// copyElements copies a slice or an array of p's type.
func (p *plan) copyElements(w *walk, dst, src reflect.Value) {
	for i := range src.Len() {
		p.copy(w, dst.Index(i), src.Index(i))
	}
}

func mapCopier(p *plan, t reflect.Type) copier {
	key, elem := later(t.Key()), later(t.Elem())
	return func(w *walk, dst, src reflect.Value) {
		if src.IsNil() || !w.replicaOf(origin{src.UnsafePointer(), p, 0}, dst, func() reflect.Value { return reflect.MakeMapWithSize(t, src.Len()) }) {
			return
		}
		dst.Clear() // of an earlier round
		k, v := newScratch(key(), t.Key()), newScratch(elem(), t.Elem())
		for it := src.MapRange(); it.Next(); {
			k.src.SetIterKey(it)
			v.src.SetIterValue(it)
			dst.SetMapIndex(k.copied(w), v.copied(w))
		}
	}
}

// A scratch gives the keys or the elements of a map an address, one after another.
type scratch struct {
	plan     *plan
	dst, src reflect.Value
}

func newScratch(p *plan, t reflect.Type) scratch {
	s := scratch{plan: p, src: reflect.New(t).Elem()}
	if p.copy != nil {
		s.dst = reflect.New(t).Elem()
	}
	return s
}

func (s scratch) copied(w *walk) reflect.Value {
	if s.plan.copy == nil {
		return s.src
	}
	s.dst.SetZero()
	s.plan.copy(w, s.dst, s.src)
	return s.dst
}

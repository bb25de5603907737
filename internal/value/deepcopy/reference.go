package deepcopy

import (
	"reflect"
	"unsafe"

	"github.com/corral/corral/internal/value/typeinfo"
)

func (r *Rules) pointerCopier(t reflect.Type) copyFunc {
	elem := r.lazyPlan(t.Elem())
	return func(w *walk, dst, src unsafe.Pointer) {
		from := *(*unsafe.Pointer)(src)
		if from == nil {
			return
		}
		p := elem()
		rep := w.replicaOf(origin{from, p, pointee})
		if rep.copy == nil {
			rep.copy = reflect.New(p.Type).UnsafePointer()
		}
		*(*unsafe.Pointer)(dst) = rep.copy
		if w.startFilling(rep) {
			w.follow(target{p, rep.copy, from})
		}
	}
}

// sharedObjectCopier leaves a pointer to a shared object as it is. The exception is an object that
// the walk is already copying, such as a parent that its child points back to.
func (r *Rules) sharedObjectCopier(t reflect.Type) copyFunc {
	elem := r.lazyPlan(t.Elem())
	return func(w *walk, dst, src unsafe.Pointer) {
		if i := w.find(origin{*(*unsafe.Pointer)(src), elem(), pointee}); i >= 0 {
			*(*unsafe.Pointer)(dst) = w.replicas[i].copy
		}
	}
}

// interfaceCopier copies the value in an interface of type t. If the interface is an unexported or
// ignored field, holder is its struct, and a shared object in it is not copied.
func (r *Rules) interfaceCopier(t, holder reflect.Type) copyFunc {
	return func(w *walk, dst, src unsafe.Pointer) {
		held := reflect.NewAt(t, src).Elem().Elem()
		if !held.IsValid() {
			return
		}
		if holder != nil && typeinfo.IsSharedObject(holder, t, held.Type()) {
			return
		}
		p := r.planOf(held.Type())
		if p.copy == nil {
			return
		}
		box := reflect.New(p.Type)
		p.into(w, box.UnsafePointer(), typeinfo.Addressable(held).Addr().UnsafePointer())
		reflect.NewAt(t, dst).Elem().Set(box.Elem())
	}
}

// A sliceHeader is the memory layout of a slice of any type.
type sliceHeader struct {
	data     unsafe.Pointer
	len, cap int
}

func (r *Rules) sliceCopier(p *plan) copyFunc {
	elem := r.lazyPlan(p.Elem())
	return func(w *walk, dst, src unsafe.Pointer) {
		from, elemPlan := *(*sliceHeader)(src), elem()
		if from.data == nil {
			return
		}
		if from.len == 0 || elemPlan.copy == nil {
			p.makeSlice(dst, from.len)
			reflect.Copy(p.at(dst), p.at(src))
			return
		}

		rep := w.replicaOf(origin{from.data, p, from.len})
		if rep.copy == nil {
			rep.copy = p.makeSlice(dst, from.len)
		}
		*(*sliceHeader)(dst) = sliceHeader{rep.copy, from.len, from.len}
		if !w.startFilling(rep) {
			return
		}
		if !elemPlan.fieldwise {
			reflect.Copy(p.at(dst), p.at(src))
		}
		elemPlan.copyElements(w, rep.copy, from.data, from.len)
	}
}

// makeSlice puts a new slice of p's type at dst, and returns the address of its n elements.
func (p *plan) makeSlice(dst unsafe.Pointer, n int) unsafe.Pointer {
	slice := p.at(dst)
	if n == 0 {
		slice.Set(reflect.MakeSlice(p.Type, 0, 0))
	} else {
		slice.SetZero()
		slice.Grow(n) // Unlike MakeSlice, this allocates no header.
		slice.SetLen(n)
		slice.SetCap(n)
	}
	return slice.UnsafePointer()
}

func (r *Rules) mapCopier(p *plan) copyFunc {
	key, elem := r.lazyPlan(p.Key()), r.lazyPlan(p.Elem())
	return func(w *walk, dst, src unsafe.Pointer) {
		from := p.at(src)
		if from.IsNil() {
			return
		}
		rep := w.replicaOf(origin{from.UnsafePointer(), p, 0})
		if rep.copy == nil {
			rep.copy = reflect.MakeMapWithSize(p.Type, from.Len()).UnsafePointer()
		}
		*(*unsafe.Pointer)(dst) = rep.copy
		if !w.startFilling(rep) {
			return
		}

		to := p.at(dst)
		to.Clear() // The map may have entries from an earlier round.
		k, v := newScratch(key()), newScratch(elem())
		for it := from.MapRange(); it.Next(); {
			k.src.SetIterKey(it)
			v.src.SetIterValue(it)
			to.SetMapIndex(k.copied(w), v.copied(w))
		}
	}
}

// A scratch holds one map key or element at a time, since those have no address of their own.
type scratch struct {
	plan     *plan
	dst, src reflect.Value
}

func newScratch(p *plan) scratch {
	s := scratch{plan: p, src: reflect.New(p.Type).Elem()}
	if p.copy != nil {
		s.dst = reflect.New(p.Type).Elem()
	}
	return s
}

func (s scratch) copied(w *walk) reflect.Value {
	if s.plan.copy == nil {
		return s.src
	}
	s.dst.SetZero()
	s.plan.into(w, s.dst.Addr().UnsafePointer(), s.src.Addr().UnsafePointer())
	return s.dst
}

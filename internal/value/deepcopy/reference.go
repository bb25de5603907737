package deepcopy

import (
	"reflect"
	"unsafe"

	"github.com/corral/corral/internal/value/typeinfo"
)

func (r *Rules) pointerCopier(t reflect.Type) copier {
	elem := r.later(t.Elem())
	return func(w *walk, dst, src unsafe.Pointer) {
		from := *(*unsafe.Pointer)(src)
		if from == nil {
			return
		}
		p := elem()
		made := w.replicaOf(origin{from, p, alone})
		if made.copy == nil {
			made.copy = reflect.New(p.Type).UnsafePointer()
		}
		*(*unsafe.Pointer)(dst) = made.copy
		if w.claim(made) {
			w.follow(target{p, made.copy, from})
		}
	}
}

// serviceCopier leaves a pointer to a service as it is, unless that service is itself being copied,
// as the whole that a part points back to is.
func (r *Rules) serviceCopier(t reflect.Type) copier {
	elem := r.later(t.Elem())
	return func(w *walk, dst, src unsafe.Pointer) {
		if i := w.find(origin{*(*unsafe.Pointer)(src), elem(), alone}); i >= 0 {
			*(*unsafe.Pointer)(dst) = w.replicas[i].copy
		}
	}
}

// interfaceCopier copies what an interface of type t holds. If the interface is an unexported
// field, holder is its struct.
func (r *Rules) interfaceCopier(t, holder reflect.Type) copier {
	return func(w *walk, dst, src unsafe.Pointer) {
		held := reflect.NewAt(t, src).Elem().Elem()
		if !held.IsValid() || holder != nil && typeinfo.IsService(holder, t, held.Type()) {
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

// A sliceHeader is a slice of any type, as it lies in memory.
type sliceHeader struct {
	data     unsafe.Pointer
	len, cap int
}

func (r *Rules) sliceCopier(p *plan) copier {
	elem := r.later(p.Elem())
	return func(w *walk, dst, src unsafe.Pointer) {
		from, each := *(*sliceHeader)(src), elem()
		if from.data == nil {
			return
		}
		if from.len == 0 || each.copy == nil {
			p.makeSlice(dst, from.len)
			reflect.Copy(p.at(dst), p.at(src))
			return
		}
		made := w.replicaOf(origin{from.data, p, from.len})
		if made.copy == nil {
			made.copy = p.makeSlice(dst, from.len)
		}
		*(*sliceHeader)(dst) = sliceHeader{made.copy, from.len, from.len}
		if !w.claim(made) {
			return
		}
		if !each.guarded {
			reflect.Copy(p.at(dst), p.at(src))
		}
		each.copyElements(w, made.copy, from.data, from.len)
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

func (r *Rules) mapCopier(p *plan) copier {
	key, elem := r.later(p.Key()), r.later(p.Elem())
	return func(w *walk, dst, src unsafe.Pointer) {
		from := p.at(src)
		if from.IsNil() {
			return
		}
		made := w.replicaOf(origin{from.UnsafePointer(), p, 0})
		if made.copy == nil {
			made.copy = reflect.MakeMapWithSize(p.Type, from.Len()).UnsafePointer()
		}
		*(*unsafe.Pointer)(dst) = made.copy
		if !w.claim(made) {
			return
		}
		to := p.at(dst)
		to.Clear() // It may have the entries of an earlier round.
		k, v := newScratch(key()), newScratch(elem())
		for it := from.MapRange(); it.Next(); {
			k.src.SetIterKey(it)
			v.src.SetIterValue(it)
			to.SetMapIndex(k.copied(w), v.copied(w))
		}
	}
}

// A scratch gives the keys or the elements of a map an address, one after another.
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

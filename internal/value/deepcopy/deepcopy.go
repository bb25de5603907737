// Package deepcopy makes deep copies. What a type needs is worked out once, since a cache copies at
// every hit.
//
// It is Corral's own because the copying libraries that were tried break time.Local or netip.Addr,
// or mishandle protobuf messages: they copy the descriptor tables, or race with a reader of the
// message.
package deepcopy

import (
	"reflect"
	"sync"
	"unsafe"
)

// Rules say how much of a value a copy replaces. All of them leave handles alone, and
// cache.DeepCopy lists what else they share.
type Rules struct {
	references bool // It copies what pointers, slices and maps lead to.
	strings    bool // It copies strings, which may point into a buffer that is used again.
	locks      bool // It takes a struct's mutex while it reads the struct.
	omits      bool // It leaves the fields that are tagged `msgpack:"-"` zero.

	plans sync.Map // reflect.Type to *plan
}

var (
	// Deep is for a value that nobody is changing.
	Deep = &Rules{references: true}
	// Detached is for a value that its owner may be changing, or may reuse the memory of.
	Detached = &Rules{references: true, strings: true, locks: true}
	// Stored is Detached, without the fields that the Msgpack codec is told to leave out.
	Stored = &Rules{references: true, strings: true, locks: true, omits: true}
	// Strings gives a copy that is == to the original.
	Strings = &Rules{strings: true}
)

// Of returns a Deep copy of v.
func Of[V any](v V) V {
	v, _ = With(Deep, v)
	return v
}

// With returns a copy of v by the given rules. If they have it take a mutex that stays locked, it
// may return v itself, and false.
func With[V any](rules *Rules, v V) (_ V, copied bool) {
	p := rules.planOf(reflect.TypeFor[V]())
	if p.copy == nil {
		return v, true
	}
	src := new(V) // This keeps v itself off the heap where there is nothing to copy.
	*src = v
	if c, complete := copyBy(p, src); complete {
		return c, true
	}
	return v, false
}

// A Copier makes Deep copies of a V, without looking up its plan each time.
type Copier[V any] struct{ plan *plan }

// For returns the Copier of V, or nil if an assignment copies all of a V.
func For[V any]() *Copier[V] {
	p := Deep.planOf(reflect.TypeFor[V]())
	if p.copy == nil {
		return nil
	}
	return &Copier[V]{p}
}

// Copy sets *dst to a copy of *src. It keeps neither pointer, so dst may be on the stack.
func (c *Copier[V]) Copy(dst, src *V) {
	if flat := c.plan.flat; flat != nil {
		*dst = *src
		flat.detach(unsafe.Pointer(dst), 1, 0)
		return
	}
	*dst, _ = copyBy(c.plan, src)
}

// A workspace is where a copy is put together. It is reused, so that a copy allocates only what
// it returns.
type workspace[V any] struct {
	walk
	dst V
}

func copyBy[V any](p *plan, src *V) (v V, complete bool) {
	w, _ := p.workspaces.Get().(*workspace[V])
	if w == nil {
		w = new(workspace[V])
	}
	if !p.guarded {
		w.dst = *src
	}
	w.run(p, unsafe.Pointer(&w.dst), unsafe.Pointer(src))
	v = w.dst
	complete = !w.abandoned
	if !p.pointedInto && w.reset() {
		var zero V
		w.dst = zero
		p.workspaces.Put(w)
	}
	return v, complete
}

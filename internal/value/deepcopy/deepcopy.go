// Package deepcopy makes the deep copies that a cache gives to its callers. A cache copies on every
// hit, so the steps for each type are worked out once, as a plan. A walk holds the state of one
// copy. Read plan.go after this file.
//
// Corral has its own copier because the libraries that were tried break time.Local or netip.Addr,
// or mishandle protobuf messages: they copy the descriptor tables, or race with a message's
// readers.
package deepcopy

import (
	"reflect"
	"unsafe"

	"github.com/corral/corral/internal/value/typeinfo"
)

// Rules say which parts of a value are copied. Handles are never copied, and cache.DeepCopy lists
// what else a copy shares with its original.
type Rules struct {
	copyReferences bool // The targets of pointers, slices and maps are copied.
	copyStrings    bool // Strings are copied, since they may point into a buffer that is reused.
	takeLocks      bool // A struct's mutex is held while the struct is read.
	omitIgnored    bool // Fields tagged `msgpack:"-"` are left zero.

	plans typeinfo.Memo[reflect.Type, *plan]
}

var (
	// Deep is for a value that nobody is changing.
	Deep = &Rules{copyReferences: true}
	// Detached is for a value whose owner may be changing it, or may reuse its memory.
	Detached = &Rules{copyReferences: true, copyStrings: true, takeLocks: true}
	// Stored is like Detached, but omits the fields that the Msgpack codec ignores.
	Stored = &Rules{copyReferences: true, copyStrings: true, takeLocks: true, omitIgnored: true}
	// Strings copies only strings, so the copy is == to the original.
	Strings = &Rules{copyStrings: true}
)

// Of returns a Deep copy of v.
func Of[V any](v V) V {
	v, _ = With(Deep, v)
	return v
}

// With returns a copy of v by the given rules. If the rules take locks, and a mutex that guards a
// map stays locked, it returns v itself and false.
func With[V any](rules *Rules, v V) (_ V, copied bool) {
	p := rules.planOf(reflect.TypeFor[V]())
	if p.copy == nil {
		return v, true
	}
	src := new(V) // Passing &v would move v to the heap even when there is nothing to copy.
	*src = v
	if c, complete := copyWithPlan(p, src); complete {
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

// Copy sets *dst to a copy of *src. It does not retain dst, which may therefore be on the stack.
func (c *Copier[V]) Copy(dst, src *V) {
	if flat := c.plan.flat; flat != nil {
		*dst = *src
		flat.detach(unsafe.Pointer(dst), 1, 0)
		return
	}
	*dst, _ = copyWithPlan(c.plan, src)
}

// A workspace is where a copy is put together. It is reused, so that a copy allocates only what
// it returns.
type workspace[V any] struct {
	walk
	dst V
}

func copyWithPlan[V any](p *plan, src *V) (v V, complete bool) {
	w, _ := p.workspaces.Get().(*workspace[V])
	if w == nil {
		w = new(workspace[V])
	}

	if !p.fieldwise {
		w.dst = *src
	}
	w.run(p, unsafe.Pointer(&w.dst), unsafe.Pointer(src))
	v = w.dst
	complete = !w.abandoned

	// The copy may point into w.dst, and then the workspace cannot be reused.
	if !p.selfPointing && w.reset() {
		var zero V
		w.dst = zero
		p.workspaces.Put(w)
	}
	return v, complete
}

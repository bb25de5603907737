package clone

import (
	"reflect"
	"slices"
	"time"
	"unsafe"

	"github.com/corral/corral/internal/shape"
)

type field struct {
	offset uintptr
	plan   *plan
}

// planStruct has a struct assigned whole, and then copies the fields that need more. A guarded
// struct is copied field by field.
func (r *Rules) planStruct(p *plan) {
	if r.omits && shape.HasMarshaler(p.Type) { // Its marshaler may keep the fields that are tagged.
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
		if r.locks && shape.IsLock(f.Type) {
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
	pointsToItself := shape.LeadsTo(p.Type, p.Type)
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
		p.copy = underLock(lock, p.copy)
	}
}

func (r *Rules) planField(holder reflect.Type, f reflect.StructField) *plan {
	own := r.planOf(f.Type)
	switch {
	case isMessageBookkeeping(holder, f), r.omits && shape.Ignored(f):
		return leftZero
	case own.copy == nil, f.IsExported() && !shape.Ignored(f):
		return own
	case f.Type.Kind() == reflect.Interface:
		return &plan{Type: f.Type, copy: r.interfaceCopier(f.Type, holder)}
	case shape.IsService(holder, f.Type):
		return &plan{Type: f.Type}
	}
	return own
}

// lockWait is how long a copy waits for a struct's mutex. One that stays locked for longer is
// most likely held by the caller that waits for the copy, so the copy goes on without it.
const lockWait = 100 * time.Millisecond

// underLock returns a copier that runs inner while it holds one of the struct's mutexes.
func underLock(lock field, inner copier) copier {
	return func(w *walk, dst, src unsafe.Pointer) {
		mutex := shape.MutexIn(lock.plan.at(unsafe.Add(src, lock.offset)))
		if unlock := w.lock(mutex); unlock != nil {
			defer unlock()
		}
		inner(w, dst, src)
	}
}

// lock takes a mutex for reading. It returns nil if the walk has it already, or cannot get it.
func (w *walk) lock(mutex any) (unlock func()) {
	if slices.Contains(w.locked, mutex) {
		return nil
	}
	release, ok := shape.TryLock(mutex)
	for began := time.Now(); !ok && !w.impatient; release, ok = shape.TryLock(mutex) {
		time.Sleep(time.Millisecond)
		w.impatient = time.Since(began) >= lockWait
	}
	if !ok {
		return nil
	}
	w.locked = append(w.locked, mutex)
	return func() {
		w.locked = slices.Delete(w.locked, len(w.locked)-1, len(w.locked))
		release()
	}
}

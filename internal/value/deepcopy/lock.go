package deepcopy

import (
	"reflect"
	"slices"
	"time"
	"unsafe"

	"github.com/corral/corral/internal/value/typeinfo"
)

// lockWait is how long a copy waits for a struct's mutex. It cannot wait for ever, because the
// caller that waits for the copy may be the one that holds it.
const lockWait = 100 * time.Millisecond

func mayBeMap(t reflect.Type) bool { return t.Kind() == reflect.Map || t.Kind() == reflect.Interface }

// underLock returns a copier that runs inner while it holds one of the struct's mutexes. If it
// cannot get that, it reads the struct all the same, as an encoder would. Only if the struct has a
// map does it abandon the copy, since reading one that is being changed ends the process.
func underLock(lock field, inner copier, hasMap bool) copier {
	return func(w *walk, dst, src unsafe.Pointer) {
		unlock, ok := w.lock(typeinfo.MutexIn(lock.plan.at(unsafe.Add(src, lock.offset))))
		switch {
		case ok:
			defer unlock()
		case hasMap:
			w.abandoned = true
			return
		}
		inner(w, dst, src)
	}
}

// lock takes a mutex for reading, unless the walk has it already.
func (w *walk) lock(mutex any) (unlock func(), ok bool) {
	if slices.Contains(w.locked, mutex) {
		return func() {}, true
	}
	release, ok := typeinfo.TryLock(mutex)
	for began := time.Now(); !ok && !w.impatient; release, ok = typeinfo.TryLock(mutex) {
		time.Sleep(time.Millisecond)
		w.impatient = time.Since(began) >= lockWait
	}
	if !ok {
		return nil, false
	}
	w.locked = append(w.locked, mutex)
	return func() {
		w.locked = slices.Delete(w.locked, len(w.locked)-1, len(w.locked))
		release()
	}, true
}

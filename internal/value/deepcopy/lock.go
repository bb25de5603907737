package deepcopy

import (
	"reflect"
	"slices"
	"time"
	"unsafe"

	"github.com/corral/corral/internal/value/typeinfo"
)

// lockWait is how long a copy waits for a struct's mutex. It cannot wait forever, because the
// caller that is waiting for the copy may hold the mutex.
const lockWait = 100 * time.Millisecond

func mayBeMap(t reflect.Type) bool { return t.Kind() == reflect.Map || t.Kind() == reflect.Interface }

// underLock returns a copyFunc that runs inner while holding the struct's mutex in field lock. If
// the mutex stays locked, it reads the struct anyway, as an encoder would. But if the struct may
// have a map, it abandons the copy, since reading a map during a write ends the process.
func underLock(lock field, inner copyFunc, hasMap bool) copyFunc {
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

// lock locks mutex for reading, unless the walk already holds it.
func (w *walk) lock(mutex any) (unlock func(), ok bool) {
	if slices.Contains(w.locked, mutex) {
		return func() {}, true
	}
	release, ok := typeinfo.TryLock(mutex)
	for began := time.Now(); !ok && !w.lockTimedOut; {
		time.Sleep(time.Millisecond)
		w.lockTimedOut = time.Since(began) >= lockWait
		release, ok = typeinfo.TryLock(mutex)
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

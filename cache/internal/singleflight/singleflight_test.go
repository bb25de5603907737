package singleflight_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral/cache/internal/singleflight"
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/keys/keyid"
	. "github.com/corral/corral/internal/testenv/redistest"
)

type named struct {
	singleflight.State[*named]
	name string
}

type flights = []*named

// l1 maps each ID to the name of the flight that stored its value.
type l1 map[uint64]string

func (l l1) Delete(id uint64) { delete(l, id) }
func (l l1) Clear()           { clear(l) }
func (l l1) Close()           { clear(l) }

type rig struct {
	*singleflight.Table[*named]
	l1 l1
}

var a, b = singleflight.Key{ID: 1, Text: "a"}, singleflight.Key{ID: 2, Text: "b"}

func newRig() *rig {
	r := &rig{l1: make(l1)}
	r.Table = singleflight.NewTable[*named](r.l1)
	return r
}

// join returns the flight that a caller of key gets. A new flight gets the given name.
func (r *rig) join(key singleflight.Key, name string) *named {
	inL1 := func() bool { return r.l1[uint64(key.ID)] != "" }
	f, _ := r.Join(key, inL1, func(*named) bool { return true }, func() *named { return &named{name: name} })
	return f
}

func (r *rig) reading(key singleflight.Key, name string) *named {
	f := r.join(key, name)
	r.BeginRead(flights{f})
	return f
}

func (r *rig) keep(key singleflight.Key, f *named) func() {
	return func() { r.l1[uint64(key.ID)] = f.name }
}

func TestCallersShareAFlightUntilItCompletes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		f := r.reading(a, "first")
		Equal(t, "the second caller's", r.join(a, "second"), f)
		Equal(t, "that of another key with its ID", r.join(singleflight.Key{ID: a.ID, Text: "z"}, "other").name, "other")
		own, leads := r.Join(a, func() bool { return false }, func(*named) bool { return false }, func() *named { return new(named) })
		Equal(t, "a caller that cannot join leads", leads && own != f, true)

		impatient, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		completed := Go(func() bool { return r.Await(t.Context(), f, monotime.Forever) })
		Equal(t, "completed for a caller that left", r.Await(impatient, f, monotime.Forever), false)
		Equal(t, "completed for one in a hurry", r.Await(t.Context(), f, monotime.Now().Add(time.Second)), false)
		r.Complete(f, r.keep(a, f))
		Equal(t, "completed, and joined", <-completed && f.Joined(), true)
		Equal(t, "a flight for a key in L1", r.join(a, "third"), nil)
	})
}

func TestAWriteInvalidatesWhatIsBeingRead(t *testing.T) {
	for name, write := range map[string]func(*rig){
		"Drop":    func(r *rig) { r.Drop([]keyid.ID{a.ID}, 1) },
		"DropAll": func(r *rig) { r.DropAll() },
		"Set": func(r *rig) {
			set := new(named)
			r.Add(a, set)
			r.BeginRead(flights{set})
			r.CompleteSet(set, 1, nil)
		},
	} {
		r := newRig()
		old := r.reading(a, "old")
		write(r)
		fresh := r.reading(a, "fresh")
		Equal(t, name+": a later caller's flight", fresh.name, "fresh")
		r.Complete(fresh, r.keep(a, fresh))
		r.Complete(old, r.keep(a, old))
		Equal(t, name+": in L1", r.l1[1], "fresh")
	}
}

func TestAWriteDoesNotInvalidateAPausedFlight(t *testing.T) {
	r := newRig()
	paused := r.reading(a, "paused")
	other := r.reading(b, "other")
	r.Pause(flights{paused})
	r.Drop([]keyid.ID{a.ID}, 1)
	Equal(t, "invalidated", paused.Invalidated() || other.Invalidated(), false)

	r.Drop([]keyid.ID{b.ID}, 1)
	r.BeginRead(flights{other})
	r.Complete(other, r.keep(b, other))
	Equal(t, "what was read again after the write", r.l1[2], "other")
	r.Drop([]keyid.ID{b.ID}, 1)
	Equal(t, "and after the next", r.l1[2], "")
}

func TestNothingEntersL1AfterClose(t *testing.T) {
	r := newRig()
	f := r.reading(a, "late")
	r.Close()
	r.Complete(f, r.keep(a, f))
	Equal(t, "entries", len(r.l1), 0)
}

func TestWaitForWakeEndsAtOnceForWhatIsWoken(t *testing.T) {
	for name, c := range map[string]struct {
		wake  func(*rig)
		woken int
	}{
		"Wake":    {func(r *rig) { r.Wake([]keyid.ID{a.ID}) }, 1},
		"WakeAll": {func(r *rig) { r.WakeAll() }, 2},
		"Drop":    {func(r *rig) { r.Drop([]keyid.ID{a.ID}, 1) }, 1},
		"DropAll": {func(r *rig) { r.DropAll() }, 2},
	} {
		for _, early := range []bool{false, true} { // An early wake-up comes before the wait begins.
			synctest.Test(t, func(t *testing.T) {
				r, began := newRig(), time.Now()
				both := flights{r.reading(a, "a"), r.reading(b, "b")}
				if early {
					c.wake(r)
				} else {
					time.AfterFunc(time.Nanosecond, func() { c.wake(r) })
				}
				woken, rest := r.WaitForWake(t.Context(), both, time.Hour)
				Equal(t, name+": waited", time.Since(began) <= time.Nanosecond, true)
				Equal(t, name+": woken, and the rest", [2]int{len(woken), len(rest)}, [2]int{c.woken, 2 - c.woken})
				Equal(t, name+": the first", woken[0].name, "a")
			})
		}
	}
}

func TestWaitForWakeWithNoWakeUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, began := newRig(), time.Now()
		f := r.join(a, "a")
		r.WakeAll() // BeginRead must discard this wake-up.
		r.BeginRead(flights{f})
		woken, _ := r.WaitForWake(t.Context(), flights{f}, time.Minute)
		Equal(t, "woken by the timer", len(woken) == 1 && time.Since(began) == time.Minute, true)

		ended, cancel := context.WithCancel(t.Context())
		cancel()
		woken, rest := r.WaitForWake(ended, flights{f}, time.Minute)
		Equal(t, "woken and left at the context's end", [2]int{len(woken), len(rest)}, [2]int{0, 1})
	})
}

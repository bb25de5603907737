package timezone

import (
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/puzpuzpuz/xsync/v4"
)

// These limit the table, since data supplies its keys. Beyond them, each decoded time gets its own
// Location, a named zone becomes a fixed offset, and Remember does nothing.
const (
	maxZones = 4096
	maxName  = 128
)

// An identity is the key of a zone in the table.
type identity struct {
	kind   kind
	name   string
	offset int   // offset is set only for a fixed zone.
	scope  Scope // scope is set only for a Location that a Scope has remembered.
}

var (
	// table has one Location for each zone, which all decoded times in the process share.
	table         = xsync.NewMap[identity, *time.Location]()
	inTable       = xsync.NewMap[*time.Location, bool]()
	anyRemembered atomic.Bool // anyRemembered saves Restore a look-up in most programs.
)

func hasRoom(id identity) bool { return len(id.name) <= maxName && table.Size() < maxZones }

// find returns the Location of a zone, or UTC for a name that this machine does not know. It does
// not retain name.
func find(k kind, name []byte, offset int) *time.Location {
	id := identity{kind: k, name: unsafe.String(unsafe.SliceData(name), len(name)), offset: offset}
	if loc, ok := table.Load(id); ok {
		return loc
	}

	id.name = string(name)
	loc, fits := time.UTC, hasRoom(id)
	if k == fixed {
		loc = time.FixedZone(id.name, offset)
	} else if fits {
		if loaded, err := time.LoadLocation(id.name); err == nil {
			loc = loaded
		}
	}
	if fits {
		loc, _ = table.LoadOrStore(id, loc)
		inTable.Store(loc, true)
	}
	return loc
}

// Shared reports whether loc belongs to the whole process, and not to one value.
func Shared(loc *time.Location) bool {
	_, ok := inTable.Load(loc)
	return ok || builtIn(time.Unix(0, 0).In(loc))
}

// builtIn reports whether package time itself shares t's Location. It has one Location for UTC, one
// for Local, and one for each unnamed offset of a whole number of hours.
func builtIn(t time.Time) bool {
	loc := t.Location()
	if loc == time.UTC || loc == time.Local {
		return true
	}
	name, offset := t.Zone()
	return name == "" && offset%3600 == 0 && loc == time.FixedZone("", offset)
}

// A Scope is the name of a cache, under which the Locations of its map keys are remembered. The ==
// operator compares a time's zone by address. So a program finds a decoded time.Time key only if
// the key has the very Location that the program looks it up with.
type Scope string

func (s Scope) identify(t time.Time) identity {
	abbreviation, offset := t.Zone()
	if kindOf(t, abbreviation) == fixed {
		return identity{fixed, abbreviation, offset, s}
	}
	return identity{named, t.Location().String(), 0, s}
}

// Remember records t's Location as the one that s uses for t's zone.
func (s Scope) Remember(t time.Time) {
	if builtIn(t) {
		return
	}
	id := s.identify(t)
	previous, known := table.Load(id)
	if previous == t.Location() || !known && !hasRoom(id) {
		return
	}
	anyRemembered.Store(true)
	table.Compute(id, func(previous *time.Location, _ bool) (*time.Location, xsync.ComputeOp) {
		inTable.Delete(previous)
		inTable.Store(t.Location(), true)
		return t.Location(), xsync.UpdateOp
	})
}

// Restore returns t in the Location that s remembers for its zone. If s remembers none, or one with
// another offset at t, Restore returns t and false. A built-in Location needs no restoring.
func (s Scope) Restore(t time.Time) (_ time.Time, known bool) {
	if builtIn(t) {
		return t, true
	}
	if anyRemembered.Load() {
		if loc, ok := table.Load(s.identify(t)); ok {
			_, offset := t.Zone()
			if _, restoredOffset := t.In(loc).Zone(); restoredOffset == offset {
				return t.In(loc), true
			}
		}
	}
	return t, false
}

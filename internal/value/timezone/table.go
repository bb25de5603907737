package timezone

import (
	"strings"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/puzpuzpuz/xsync/v4"
)

// Past these limits a time has a zone to itself, a named one is fixed at its offset, and
// none is adopted.
const (
	maxZones = 4096
	maxName  = 128
)

// An identity tells a zone from others.
type identity struct {
	kind   kind
	name   string
	offset int   // of a fixed zone
	scope  Scope // that has adopted it, if any
}

// borrowed returns an identity that is valid while name is unchanged.
func borrowed(k kind, name []byte, offset int) identity {
	return identity{kind: k, name: unsafe.String(unsafe.SliceData(name), len(name)), offset: offset}
}

var (
	// table has one Location for each zone, which the decoded times of the whole process share.
	table      = xsync.NewMap[identity, *time.Location]()
	shared     = xsync.NewMap[*time.Location, bool]() // those in table
	anyAdopted atomic.Bool
)

func hasRoom(id identity) bool { return len(id.name) <= maxName && table.Size() < maxZones }

// find returns id's Location, which is UTC for a name that this machine does not know.
func find(id identity) *time.Location {
	if loc, ok := table.Load(id); ok {
		return loc
	}
	id.name = strings.Clone(id.name)
	loc, room := time.UTC, hasRoom(id)
	if id.kind == fixed {
		loc = time.FixedZone(id.name, id.offset)
	} else if room {
		if loaded, err := time.LoadLocation(id.name); err == nil {
			loc = loaded
		}
	}
	if room {
		loc, _ = table.LoadOrStore(id, loc)
		shared.Store(loc, true)
	}
	return loc
}

// Shared reports whether loc belongs to the whole process, and not to one value.
func Shared(loc *time.Location) bool {
	_, ok := shared.Load(loc)
	return ok || builtIn(time.Unix(0, 0).In(loc))
}

// builtIn reports whether every time in t's zone has t's Location: package time has one
// for UTC, one for Local, and one for each whole hour without a name.
func builtIn(t time.Time) bool {
	loc := t.Location()
	if loc == time.UTC || loc == time.Local {
		return true
	}
	name, offset := t.Zone()
	return name == "" && offset%3600 == 0 && loc == time.FixedZone("", offset)
}

// A Scope is a cache's name, under which its loader's own Locations are remembered. ==
// compares a zone by its address, so a map finds a decoded key only if that has the
// Location which the program looks it up with.
type Scope string

func (s Scope) identify(t time.Time) identity {
	abbreviation, offset := t.Zone()
	if kindOf(t, abbreviation) == fixed {
		return identity{fixed, abbreviation, offset, s}
	}
	return identity{named, t.Location().String(), 0, s}
}

// Adopt makes t's Location the one for its zone.
func (s Scope) Adopt(t time.Time) {
	if builtIn(t) {
		return
	}
	id := s.identify(t)
	if before, known := table.Load(id); before == t.Location() || !known && !hasRoom(id) {
		return
	}
	anyAdopted.Store(true)
	table.Compute(id, func(before *time.Location, _ bool) (*time.Location, xsync.ComputeOp) {
		shared.Delete(before)
		shared.Store(t.Location(), true)
		return t.Location(), xsync.UpdateOp
	})
}

// Own returns t with the Location that the program has for its zone, if that is known.
func (s Scope) Own(t time.Time) (_ time.Time, known bool) {
	if builtIn(t) {
		return t, true
	}
	if anyAdopted.Load() {
		if loc, ok := table.Load(s.identify(t)); ok {
			_, offset := t.Zone()
			if _, there := t.In(loc).Zone(); there == offset {
				return t.In(loc), true
			}
		}
	}
	return t, false
}

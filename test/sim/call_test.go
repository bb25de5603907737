package sim

import (
	"context"
	"fmt"
	"slices"

	"github.com/corral/corral/internal/testenv/history"
)

// A row is what the database has for a key.
type row struct {
	Key     int
	Version int64
	Absent  bool
	Source  int // the ID of the load or the Set that gave it to the cache
}

// A call is one read or write of the cache, or one run of a loader. Its End is 0
// until it has returned. It changes under the world's mutex.
type call struct {
	history.Span
	id   int
	by   *instance
	kind history.Kind
	name string
	keys []int
	rows map[int]row // those that it returned, committed or loaded
	err  error

	flags      history.Flags   // of a write
	hungUp     history.Instant // when a read's context ended, or 0
	patience   patience
	wasStale   bool            // what TrackStale said of a read
	cause      *call           // the read whose loader a load runs
	ctx        context.Context // of a load
	background bool            // a load is a refresh
}

// open records the start of c, unless the instance is dead. atStart runs in the same step.
func (in *instance) open(c *call, atStart func()) bool {
	return in.whileAlive(func() {
		c.id = len(in.calls)
		c.by = in
		c.Start = in.now()
		c.rows = make(map[int]row)
		in.calls = append(in.calls, c)
		atStart()
	})
}

// span is the time that c was under way: until its instance's death, if it never returned.
func (c *call) span() history.Span {
	if c.End == 0 {
		return history.Span{Start: c.Start, End: c.by.deaths[c.by.process]}
	}
	return c.Span
}

func (c *call) has(key int) bool { return slices.Contains(c.keys, key) }

func (c *call) sharesKeyWith(other *call) bool { return slices.ContainsFunc(c.keys, other.has) }

// mayLoad is true of the reads that have a loader.
func (c *call) mayLoad() bool { return c.name == "GetOrLoad" || c.name == "GetOrLoadMany" }

// event returns the start of what c did to key, in the shared checker's terms.
func (c *call) event(key int) *history.Event {
	return &history.Event{Span: c.Span, Kind: c.kind, Key: uint16(key), Process: c.by.process, Value: c.rows[key].Version, Flags: c.flags}
}

// describe tells what c did to key.
func (c *call) describe(key int) string {
	text := fmt.Sprintf("process %d: #%d %s%v", c.by.process, c.id, c.name, c.keys)
	if r, ok := c.rows[key]; ok {
		text += fmt.Sprintf(" version %d", r.Version)
		if r.Absent {
			text += " (absent)"
		}
		if c.kind == history.KindRead {
			text += fmt.Sprintf(" from #%d", r.Source)
		}
	}
	if c.cause != nil {
		text += fmt.Sprintf(" for #%d", c.cause.id)
	}
	if c.background {
		text += " in the background"
	}
	if c.wasStale {
		text += " stale"
	}
	if c.End == 0 {
		text += " never returned"
	}
	if c.err != nil {
		text += fmt.Sprintf(" error %.60q", c.err)
	}
	return text
}

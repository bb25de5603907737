package sim

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/corral/corral/internal/testenv/history"
)

// A row is what the database has for a key.
type row struct {
	Key     int
	Version int64
	Absent  bool
	Source  int // Source is the ID of the load or Set that gave the row to the cache.
}

// A call is one read or write of the cache, or one run of a loader. Its End is 0 until it has
// returned. The world's mutex guards its fields.
type call struct {
	history.Span
	id   int
	by   *instance
	kind history.Kind
	name string
	keys []int
	rows map[int]row // These are the rows that the call returned, committed or loaded.
	err  error

	// flags has the kind of a write, or FlagWrong for a load that exceeded a limit.
	flags history.Flags

	// These fields are set for writes only.
	tag         string       // This is the tag of a DeleteTags.
	uncommitted history.Span // The writer waited for its commit during this span.

	// These fields are set for reads only.
	cancelledAt history.Instant // It is 0 unless the read's context ended.
	waitLimit   waitLimit
	wasStale    bool // TrackStale reported a stale value.

	// These fields are set for loads only.
	cause      *call // This read supplied the loader.
	ctx        context.Context
	background bool          // The load is a refresh.
	pooled     time.Duration // The load held a connection of the pool for this long.
}

// open records the start of c and runs atStart, both under the world's mutex. If the instance is
// dead, it does neither and returns false.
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

// span returns the time during which c was running.
func (c *call) span() history.Span { return c.by.untilDeath(c.Span) }

// untilDeath returns the span of a call. One that never returned ends when its instance died.
func (in *instance) untilDeath(s history.Span) history.Span {
	if s.End == 0 {
		s.End = in.deaths[in.process]
	}
	return s
}

func (c *call) has(key int) bool { return slices.Contains(c.keys, key) }

func (c *call) sharesKeyWith(other *call) bool { return slices.ContainsFunc(c.keys, other.has) }

// mayLoad reports whether c is a read that has a loader.
func (c *call) mayLoad() bool { return c.name == "GetOrLoad" || c.name == "GetOrLoadMany" }

// event converts c's part in key to an event for package history, without the flags that depend on
// c's outcome.
func (c *call) event(key int) *history.Event {
	return &history.Event{
		Span: c.Span, Kind: c.kind, Key: uint16(key), Process: c.by.process, Value: c.rows[key].Version, Flags: c.flags,
	}
}

// describe returns a line for the failure report that says what c did to key.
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
	if c.kind == history.KindWrite {
		text += fmt.Sprint(" ", c.flags)
	}
	return text + describeOutcome(c.Span, c.wasStale, c.err)
}

func describeOutcome(s history.Span, wasStale bool, err error) (text string) {
	if wasStale {
		text += " stale"
	}
	if s.End == 0 {
		text += " never returned"
	}
	if err != nil {
		text += fmt.Sprintf(" error %.60q", err)
	}
	return text
}

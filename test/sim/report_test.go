package sim

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/history"
)

// report describes the first violation in full: the options, the faults, and the calls on its key.
func (w *world) report(v *history.Verdict) string {
	w.mu.Lock()
	defer w.mu.Unlock()
	var text strings.Builder
	fmt.Fprintf(&text, "seed %d has %d violations; repeat it with -sim.seed %[1]d -count 20\n%+[3]v\n", w.seed, v.Violations(), w.plan)
	for f, n := range v.Findings {
		if f.Excuse == history.Unexcused {
			fmt.Fprintf(&text, "VIOLATION %s: %d\n", f.Anomaly, n)
		}
	}
	first := slices.MinFunc(v.Examples, func(a, b history.Example) int {
		return cmp.Compare(a.Events[0].Start, b.Events[0].Start)
	})
	fmt.Fprintf(&text, "first: %s\n", first.Anomaly)
	line := func(s history.Span, what string) {
		fmt.Fprintf(&text, "  %9.4f %9.4f  %s\n", s.Start.Seconds(), s.End.Seconds(), what)
	}
	window := first.Events[0].Span
	for _, e := range first.Events {
		line(e.Span, fmt.Sprintf("process %d: %s of key %d %v", e.Process, e.Kind, e.Key, e.Flags))
		window = history.Span{Start: min(window.Start, e.Start), End: max(window.End, e.Start, e.End)}
	}
	text.WriteString("faults (process 0 is all of them):\n")
	for _, f := range w.faults {
		if f.Start <= window.End {
			line(f.Span, fmt.Sprintf("process %d: %s", f.Process, f.Name))
		}
	}
	if first.Events[0].Kind == history.KindHeartbeat {
		return text.String()
	}
	key, subject := int(first.Events[0].Key), first.Events[0]
	fmt.Fprintf(&text, "calls of key %d:\n", key)
	for _, c := range w.calls {
		near := window.Widened(time.Second)
		near.End = window.End
		if c.kind == history.KindRead { // Reads are numerous, so show only the closest.
			near = subject.Span
		}
		if c.has(key) && c.span().Overlaps(near) {
			line(c.span(), c.describe(key))
		}
	}
	hasKey := func(page int) bool { return slices.Contains(rowsOfPage(page), key) }
	for _, c := range w.pageCalls {
		isNear := c.Start == subject.Start || c.isBuild() && c.span().Overlaps(window)
		if subject.Is(history.FlagDerived) && isNear && slices.ContainsFunc(c.keys, hasKey) {
			line(c.span(), c.describe())
		}
	}
	return text.String()
}

// A tally counts what runs did, by name.
type tally map[string]int

func (t tally) add(w *world, v *history.Verdict) {
	w.mu.Lock()
	defer w.mu.Unlock()
	t["seeds"]++
	t["faults"] += len(w.faults)
	t["plain reads"] += int(w.plainReads.Load())
	t["notifications of several records"] += int(w.batchedNotifications.Load())
	t["keys loaded"] += v.Loaded
	if w.usefulShare > 0 {
		t[fmt.Sprintf("overloads of a pool with %3d%% or more of its capacity useful", 10*int(10*w.usefulShare))]++
	}
	for f, n := range v.Findings {
		t[fmt.Sprintf("%s (%s)", f.Anomaly, cmp.Or(f.Excuse, "VIOLATION"))] += n
	}
	for _, c := range w.calls {
		for name, is := range map[string]bool{
			"operations":      c.kind != history.KindLoad,
			"failed loads":    c.kind == history.KindLoad && c.err != nil,
			"failed writes":   c.kind == history.KindWrite && c.err != nil,
			"refreshes":       c.background,
			"stale answers":   c.wasStale,
			"cancelled reads": c.cancelledAt != 0,
			"shed reads":      errors.Is(c.err, cache.ErrOverloaded),
			"late writes":     c.flags&history.FlagLate != 0,

			"writers that died after their commit": c.diedAfterCommit(),
		} {
			if is {
				t[name]++
			}
		}
	}
	for _, c := range w.pageCalls {
		if c.isBuild() {
			t["builds of pages"]++
		} else {
			t["reads of pages"]++
		}
	}
}

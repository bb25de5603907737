package history

import (
	"fmt"
	"strings"
)

// An Anomaly is something that the promises rule out.
type Anomaly string

// The anomalies that Check finds.
const (
	StaleRead      Anomaly = "stale read"
	StaleDerived   Anomaly = "stale read of a derived value"
	ExtraLoad      Anomaly = "extra load"
	TwoHolders     Anomaly = "two lock holders"
	TokenNotRising Anomaly = "token did not rise"
	StuckCall      Anomaly = "call never returned"
	WrongOutcome   Anomaly = "wrong value or error"
)

// An Excuse is a case that the promises leave out. An anomaly with none is a violation.
type Excuse string

// Unexcused marks a violation.
const Unexcused Excuse = ""

const (
	writerDied         Excuse = "the process died in the write"
	racingSet          Excuse = "a Set raced another write"
	strictAfterLoss    Excuse = "Strict just after Redis lost data"
	writeLost          Excuse = "a failover or rollback lost the write"
	writeForgotten     Excuse = "Redis lost the time of the write"
	bothFailed         Excuse = "Redis and the loader both failed"
	markedStale        Excuse = "the answer was marked stale"
	redisUnreachable   Excuse = "Redis was unreachable"
	entryLost          Excuse = "Redis lost the entry or its lock"
	writeRanLate       Excuse = "a write ran again, late"
	wideWriteInTransit Excuse = "a Clear or DeleteTags on Cluster was still in transit"
	lockLost           Excuse = "Redis lost the lock, or had two primaries"
	processPaused      Excuse = "the process was paused"
)

const maxExamples = 3 // The limit applies to each kind of anomaly.

// A Finding is an anomaly with its excuse.
type Finding struct {
	Anomaly Anomaly
	Excuse  Excuse
}

// A Verdict is what a history showed.
type Verdict struct {
	Loaded, Held int // These count the loads and the lock holds.
	Findings     map[Finding]int
	Examples     []Example // Examples are the first few violations of each kind.
}

// An Example is one violation. Its first event is the one at fault, and the others are evidence.
type Example struct {
	Anomaly Anomaly
	Events  []Event
}

// Note counts an anomaly. The first of events is the one at fault.
func (v *Verdict) Note(a Anomaly, why Excuse, events ...*Event) {
	f := Finding{a, why}
	v.Findings[f]++
	if why != Unexcused || v.Findings[f] > maxExamples {
		return
	}
	example := Example{Anomaly: a}
	for _, e := range events {
		example.Events = append(example.Events, *e)
	}
	v.Examples = append(v.Examples, example)
}

// Violations counts the anomalies that have no excuse.
func (v *Verdict) Violations() (n int) {
	for f, count := range v.Findings {
		if f.Excuse == Unexcused {
			n += count
		}
	}
	return n
}

// Describe formats an example and the last fault before it. Times are relative to the start of the
// example's first event.
func (l Log) Describe(example Example) string {
	var text strings.Builder
	origin := example.Events[0].Start
	fmt.Fprintf(&text, "%s, key %d", example.Anomaly, example.Events[0].Key)
	if in := l.LastInjection(origin); in != nil {
		fmt.Fprintf(&text, "; %q on process %d from %v to %v", in.Name, in.Process, in.Start-origin, in.End-origin)
	}
	for _, e := range example.Events {
		fmt.Fprintf(&text, "\n    %s by process %d at %v for %v: value %d %v",
			e.Kind, e.Process, e.Start-origin, max(e.End-e.Start, 0), e.Value, e.Flags)
	}
	return text.String()
}

package faults

import (
	"fmt"
	"sort"
	"strings"
	"time"
)

// An anomaly is something that the promises rule out.
type anomaly string

const (
	staleRead      anomaly = "stale read"
	extraLoad      anomaly = "extra load"
	twoHolders     anomaly = "two lock holders"
	tokenNotRising anomaly = "token did not rise"
	stuckCall      anomaly = "call never returned"
	wrongOutcome   anomaly = "wrong value or error"
)

// An excuse is a case that the promises leave out. An anomaly with none is a violation.
type excuse string

const (
	unexcused        excuse = ""
	writerDied       excuse = "the process died in the write"
	racingSet        excuse = "a Set raced another write"
	strictAfterLoss  excuse = "Strict just after Redis lost data"
	writeLost        excuse = "a failover or rollback lost the write"
	redisUnreachable excuse = "Redis was unreachable"
	entryLost        excuse = "Redis lost the entry or its lock"
	writeRanLate     excuse = "a write ran again, late"
	wideWriteUnheard excuse = "a Clear or DeleteTags on Cluster was not yet heard of"
	lockLost         excuse = "Redis lost the lock, or had two primaries"
	processPaused    excuse = "the process was paused"
)

const maxExamples = 3 // of each anomaly

type finding struct {
	anomaly anomaly
	excuse  excuse
}

// An effect is what callers saw during the injections of one fault. A batch counts once per key.
type effect struct {
	count                     int
	slowestRead, slowestWrite time.Duration
	writes, failedWrites      int
	failedLocks, lostLeases   int
}

func (e *effect) add(other *effect) {
	e.slowestRead, e.slowestWrite = max(e.slowestRead, other.slowestRead), max(e.slowestWrite, other.slowestWrite)
	e.count += other.count
	e.writes += other.writes
	e.failedWrites += other.failedWrites
	e.failedLocks += other.failedLocks
	e.lostLeases += other.lostLeases
}

// A verdict is the outcome of a round.
type verdict struct {
	name                 string
	ops                  int64
	faults, loaded, held int
	findings             map[finding]int
	effects              map[string]*effect // by fault
	examples             []string           // of violations
}

func (v *verdict) effectOf(fault string) *effect {
	if v.effects[fault] == nil {
		v.effects[fault] = new(effect)
	}
	return v.effects[fault]
}

// note counts an anomaly of the first of events. The others are the evidence.
func (c *checker) note(a anomaly, why excuse, events ...*event) {
	f := finding{a, why}
	if c.findings[f]++; why != unexcused || c.findings[f] > maxExamples {
		return
	}
	var text strings.Builder
	origin := events[0].start
	fmt.Fprintf(&text, "%s, key %d", a, events[0].key)
	if in := c.lastInjection(origin); in != nil {
		fmt.Fprintf(&text, "; %q on process %d from %v to %v", in.name, in.process, in.start-origin, in.end-origin)
	}
	for _, e := range events {
		fmt.Fprintf(&text, "\n    %s by process %d at %v for %v: value %d, flags %09b",
			e.kind, e.process, e.start-origin, max(e.end-e.start, 0), e.value, e.flags)
	}
	c.examples = append(c.examples, text.String())
}

func (c *checker) lastInjection(t instant) *injection {
	if i := sort.Search(len(c.injections), func(i int) bool { return c.injections[i].start > t }); i > 0 {
		return &c.injections[i-1]
	}
	return nil
}

// measure adds e to the effect of the fault that it began under, if any. A hold
// belongs to the fault that it ended under.
func (c *checker) measure(e *event) {
	t := e.start
	if e.kind == kindHold {
		t = e.end
	}
	in := c.lastInjection(t)
	if in == nil || t > in.end {
		return
	}
	switch effect := c.effectOf(in.name); {
	case e.kind == kindRead && !isSlow(int(e.key)):
		effect.slowestRead = max(effect.slowestRead, e.end-e.start)
	case e.kind == kindWrite:
		effect.slowestWrite = max(effect.slowestWrite, e.end-e.start)
		if effect.writes++; e.is(flagNoAnswer) {
			effect.failedWrites++
		}
	case e.kind == kindLock && e.is(flagNoAnswer):
		effect.failedLocks++
	case e.kind == kindHold && e.is(flagLost):
		effect.lostLeases++
	}
}

func (v *verdict) violations() (n int) {
	for f, count := range v.findings {
		if f.excuse == unexcused {
			n += count
		}
	}
	return n
}

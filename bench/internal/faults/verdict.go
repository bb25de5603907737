package faults

import (
	"time"

	"github.com/corral/corral/internal/testenv/history"
)

// An effect is what callers saw during the injections of one fault. A batch counts once per key.
type effect struct {
	count                     int
	slowestRead, slowestWrite time.Duration
	writes, failedWrites      int
	failedLocks, lostLeases   int
	slowestRecovery           time.Duration // of hits after a blocked pool, where they came back
}

func (e *effect) add(other *effect) {
	e.slowestRead, e.slowestWrite = max(e.slowestRead, other.slowestRead), max(e.slowestWrite, other.slowestWrite)
	e.slowestRecovery = max(e.slowestRecovery, other.slowestRecovery)
	e.count += other.count
	e.writes += other.writes
	e.failedWrites += other.failedWrites
	e.failedLocks += other.failedLocks
	e.lostLeases += other.lostLeases
}

// A verdict is the outcome of a round.
type verdict struct {
	*history.Verdict
	name     string
	ops      int64
	followed bool
	log      history.Log
	effects  map[string]*effect // by fault
}

func judge(events []history.Event, cluster, followed bool, log history.Log) *verdict {
	settings := history.Settings{
		Keys: allKeys, Locks: allLocks, MaxLag: maxLag, Lease: lease, Timeout: timeout, StuckAfter: stuckAfter, Cluster: cluster, Followed: followed,
	}
	v := &verdict{Verdict: history.Check(events, settings, log), followed: followed, log: log, effects: make(map[string]*effect)}
	for _, in := range log.Injections {
		v.effectOf(in.Name).count++
	}
	for i := range events {
		v.measure(&events[i])
	}
	return v
}

// judgeRecoveries counts a violation for each time that an instance's hits did not come back.
func (v *verdict) judgeRecoveries(recoveries []recovery) {
	for _, r := range recoveries {
		if r.hitsBack {
			effect := v.effectOf(poolBlocked)
			effect.slowestRecovery = max(effect.slowestRecovery, r.End-r.Start)
		} else {
			reads := &history.Event{Span: r.Span, Kind: history.KindRead, Key: allKeys, Process: r.process}
			v.Note(noHits, history.Unexcused, reads)
		}
	}
}

func (v *verdict) effectOf(fault string) *effect {
	if v.effects[fault] == nil {
		v.effects[fault] = new(effect)
	}
	return v.effects[fault]
}

// measure adds e to the effect of the fault that it began under, if any. A hold
// belongs to the fault that it ended under.
func (v *verdict) measure(e *history.Event) {
	t := e.Start
	if e.Kind == history.KindHold {
		t = e.End
	}
	in := v.log.LastInjection(t)
	if in == nil || t > in.End {
		return
	}
	switch effect := v.effectOf(in.Name); {
	case e.Kind == history.KindRead && !isSlow(int(e.Key)):
		effect.slowestRead = max(effect.slowestRead, e.End-e.Start)
	case e.Kind == history.KindWrite:
		effect.slowestWrite = max(effect.slowestWrite, e.End-e.Start)
		effect.writes++
		if e.Is(history.FlagNoAnswer) {
			effect.failedWrites++
		}
	case e.Kind == history.KindLock && e.Is(history.FlagNoAnswer):
		effect.failedLocks++
	case e.Kind == history.KindHold && e.Is(history.FlagLost):
		effect.lostLeases++
	}
}

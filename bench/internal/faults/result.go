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
	slowestRecovery           time.Duration // This is the longest that hits took to come back after a blocked pool.
}

func (e *effect) add(other *effect) {
	e.slowestRead = max(e.slowestRead, other.slowestRead)
	e.slowestWrite = max(e.slowestWrite, other.slowestWrite)
	e.slowestRecovery = max(e.slowestRecovery, other.slowestRecovery)
	e.count += other.count
	e.writes += other.writes
	e.failedWrites += other.failedWrites
	e.failedLocks += other.failedLocks
	e.lostLeases += other.lostLeases
}

// A roundResult is the checker's verdict on a round, with the figures for the report.
type roundResult struct {
	*history.Verdict
	name     string
	ops      int64
	followed bool
	log      history.Log
	effects  map[string]*effect // The key is the fault's name.
}

func checkHistory(events []history.Event, cluster, followed bool, log history.Log) *roundResult {
	settings := history.Settings{
		Keys: allKeys, Locks: allLocks, MaxLag: maxLag, Lease: lease, Timeout: timeout, StuckAfter: stuckAfter,
		ReplicaLag: replicaLag, Levels: 1, Cluster: cluster, Followed: followed,
	}
	v := &roundResult{
		Verdict: history.Check(events, settings, log), followed: followed, log: log, effects: make(map[string]*effect),
	}
	for _, in := range log.Injections {
		v.effectOf(in.Name).count++
	}
	for i := range events {
		v.measure(&events[i])
	}
	return v
}

// checkRecoveries counts a violation for each time that an instance's hits did not come back.
func (v *roundResult) checkRecoveries(recoveries []recovery) {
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

func (v *roundResult) effectOf(fault string) *effect {
	if v.effects[fault] == nil {
		v.effects[fault] = new(effect)
	}
	return v.effects[fault]
}

// measure adds e to the effect of the fault that was active when e began, if any. A lock hold is
// counted under the fault that was active when it ended.
func (v *roundResult) measure(e *history.Event) {
	t := e.Start
	if e.Kind == history.KindHold {
		t = e.End
	}
	in := v.log.LastInjection(t)
	if in == nil || t > in.End {
		return
	}
	effect := v.effectOf(in.Name)
	switch {
	case e.Is(history.FlagDerived | history.FlagLate | history.FlagTransaction):
		// These events span several calls, so their times are not those of one call.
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

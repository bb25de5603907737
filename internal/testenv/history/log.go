package history

import "sort"

// EveryProcess stands for the whole fleet. Processes count from 1.
const EveryProcess = 0

// A Log is what was done to the fleet while it made a history.
type Log struct {
	Injections []Injection // by start
	Upheavals  []Upheaval
	Deaths     map[uint16]Instant // of every process
}

// An Injection is one fault, from its start until it was undone.
type Injection struct {
	Span
	Name    string
	Process uint16 // whose links it broke, or EveryProcess
	Late    bool   // it can make a command run after its sender has moved on
}

// An Upheaval is a time in which a primary restarted or was replaced.
type Upheaval struct {
	Span
	Loss Loss
}

// A Loss is what a change of primary may cost.
type Loss int

// The kinds of loss.
const (
	LossOfRecent       Loss = iota // any write around then: Redis was rolled back, or a deposed primary lived on
	LossOfUnreplicated             // the primary died; lock grants had waited for its replica
	LossOfAll                      // Redis came back empty, so nothing stale can be in it
	LossOfAllKnown                 // the same, and every writer had seen the read leases, so Strict holds
)

// LastInjection returns the last one to start by t, or nil.
func (l Log) LastInjection(t Instant) *Injection {
	if i := sort.Search(len(l.Injections), func(i int) bool { return l.Injections[i].Start > t }); i > 0 {
		return &l.Injections[i-1]
	}
	return nil
}

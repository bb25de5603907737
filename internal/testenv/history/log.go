package history

import "sort"

// EveryProcess stands for the whole fleet. Processes count from 1.
const EveryProcess = 0

// A Log is what was done to the fleet while it made a history.
type Log struct {
	Injections     []Injection // Injections are sorted by start.
	PrimaryChanges []PrimaryChange
	Deaths         map[uint16]Instant // Deaths has the time at which each process ended.
}

// An Injection is one fault, from its start until it was undone.
type Injection struct {
	Span
	Name    string
	Process uint16 // The fault broke this process's connections. It may be EveryProcess.
	Late    bool   // The fault can make a command run after its sender has moved on.
}

// An PrimaryChange is a time in which a primary restarted or was replaced.
type PrimaryChange struct {
	Span
	Loss Loss
}

// A Loss is what a change of primary may cost.
type Loss int

// The kinds of loss.
const (
	// LossOfRecent can lose any recent write: Redis was rolled back, or a deposed primary kept
	// running.
	LossOfRecent Loss = iota
	// LossOfUnreplicated means that the primary died. Locks survive, because acquiring one waits
	// for the replica.
	LossOfUnreplicated
	// LossOfAll means that Redis came back empty, so it can hold nothing stale.
	LossOfAll
	// LossOfAllKnown is like LossOfAll, but every writer had seen the read leases, so Strict still
	// holds.
	LossOfAllKnown
)

// LastInjection returns the last fault that started at or before t, or nil.
func (l Log) LastInjection(t Instant) *Injection {
	if i := sort.Search(len(l.Injections), func(i int) bool { return l.Injections[i].Start > t }); i > 0 {
		return &l.Injections[i-1]
	}
	return nil
}

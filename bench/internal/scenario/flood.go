package scenario

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/corral/corral/bench/internal/measure"
	"github.com/corral/corral/cache"
)

// A flood is reads at a steady rate, each of a row of its own and with a deadline.
// The instances take turns at them.
type flood struct {
	Release             time.Time
	Reads               int // in all instances
	Interval, Deadline  time.Duration
	Instance, Instances int
}

// An ending is how a read of a flood ended.
type ending struct {
	Kind     endingKind
	At, Took time.Duration // from the release, and from when the read was due
	Error    string        `json:",omitempty"`
}

type endingKind int

const (
	useful  endingKind = iota // the right row, before the deadline
	refused                   // ErrOverloaded, before the deadline
	late                      // nothing before the deadline
	failed                    // any other error, or the wrong row
)

func kindOf(err error, took, deadline time.Duration) endingKind {
	switch {
	case took >= deadline || errors.Is(err, context.DeadlineExceeded):
		return late
	case err == nil:
		return useful
	case errors.Is(err, cache.ErrOverloaded):
		return refused
	default:
		return failed
	}
}

func (in *instance) flood(ctx context.Context, f flood) ([]ending, error) {
	dueAt := func(id int) time.Time { return f.Release.Add(time.Duration(id) * f.Interval) }
	endings := make([]ending, (f.Reads-f.Instance+f.Instances-1)/f.Instances)
	measure.Stream(len(endings), dueAt(f.Instance), time.Duration(f.Instances)*f.Interval, func(turn int) {
		id := turn*f.Instances + f.Instance
		// Time runs from when the read was due, so an instance that falls behind gains none.
		ctx, cancel := context.WithDeadline(ctx, dueAt(id).Add(f.Deadline))
		defer cancel()
		err := in.readRow(ctx, int64(id))
		now, e := time.Now(), &endings[turn]
		e.At = now.Sub(f.Release)
		e.Took = now.Sub(dueAt(id))
		e.Kind = kindOf(err, e.Took, f.Deadline)
		if e.Kind == failed {
			e.Error = err.Error()
		}
	})
	return endings, nil
}

// A toll is what came of a flood.
type toll struct {
	took       map[endingKind][]time.Duration
	perSecond  float64 // useful answers
	queries    int     // that the database began
	firstError string
}

// newToll sums up a flood that lasted for duration. The rate is of its second half:
// before, the queues are still filling, and after, they drain with no new arrivals.
func newToll(endings []ending, queries int, duration time.Duration) toll {
	t := toll{took: make(map[endingKind][]time.Duration), queries: queries}
	steady := 0
	for _, e := range endings {
		t.took[e.Kind] = append(t.took[e.Kind], e.Took)
		t.firstError = cmp.Or(t.firstError, e.Error)
		if e.Kind == useful && e.At >= duration/2 && e.At < duration {
			steady++
		}
	}
	t.perSecond = float64(steady) / (duration / 2).Seconds()
	return t
}

func (t toll) count(kind endingKind) float64 { return float64(len(t.took[kind])) }

// wasted relies on no two reads wanting one row: each useful answer took one query of its own.
func (t toll) wasted() float64 { return float64(t.queries) - t.count(useful) }

package scenario

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/corral/corral/bench/internal/measure"
	"github.com/corral/corral/cache"
)

// A flood is a series of reads at a steady rate, each for a different row and each with a deadline.
// The instances take turns to make them.
type flood struct {
	Release             time.Time
	Reads               int // Reads is the total for all instances.
	Interval, Deadline  time.Duration
	Instance, Instances int
}

// A readResult is how one read of a flood ended.
type readResult struct {
	Kind     resultKind
	At, Took time.Duration // At counts from the release, and Took from when the read was due.
	Error    string        `json:",omitempty"`
}

type resultKind int

const (
	useful  resultKind = iota // The read got the right row before the deadline.
	refused                   // The read got ErrOverloaded before the deadline.
	late                      // The read got nothing before the deadline.
	failed                    // The read got another error, or the wrong row.
)

func kindOf(err error, took, deadline time.Duration) resultKind {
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

func (in *instance) flood(ctx context.Context, f flood) ([]readResult, error) {
	dueAt := func(id int) time.Time { return f.Release.Add(time.Duration(id) * f.Interval) }
	results := make([]readResult, (f.Reads-f.Instance+f.Instances-1)/f.Instances)
	measure.Stream(len(results), dueAt(f.Instance), time.Duration(f.Instances)*f.Interval, func(turn int) {
		id := turn*f.Instances + f.Instance
		// The deadline counts from when the read was due, so an instance that falls behind gets no
		// extra time.
		ctx, cancel := context.WithDeadline(ctx, dueAt(id).Add(f.Deadline))
		defer cancel()
		err := in.readRow(ctx, int64(id))
		now, e := time.Now(), &results[turn]
		e.At = now.Sub(f.Release)
		e.Took = now.Sub(dueAt(id))
		e.Kind = kindOf(err, e.Took, f.Deadline)
		if e.Kind == failed {
			e.Error = err.Error()
		}
	})
	return results, nil
}

// A floodSummary sums up the results of a flood.
type floodSummary struct {
	took       map[resultKind][]time.Duration
	perSecond  float64 // This is the rate of useful answers.
	queries    int     // The database began this many queries.
	firstError string
}

// summarize sums up a flood that lasted for duration. The rate covers only its second half. Before
// that the queues are still filling, and afterwards they drain with no new arrivals.
func summarize(results []readResult, queries int, duration time.Duration) floodSummary {
	t := floodSummary{took: make(map[resultKind][]time.Duration), queries: queries}
	steady := 0
	for _, e := range results {
		t.took[e.Kind] = append(t.took[e.Kind], e.Took)
		t.firstError = cmp.Or(t.firstError, e.Error)
		if e.Kind == useful && e.At >= duration/2 && e.At < duration {
			steady++
		}
	}
	t.perSecond = float64(steady) / (duration / 2).Seconds()
	return t
}

func (t floodSummary) count(kind resultKind) float64 { return float64(len(t.took[kind])) }

// wasted returns the number of queries whose result reached no caller. No two reads want the same
// row, so each useful answer took exactly one query.
func (t floodSummary) wasted() float64 { return float64(t.queries) - t.count(useful) }

package invalidation

import (
	"context"
	"fmt"
	"strconv"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/keys/keyid"
)

// This file lets an observer, such as the corral command, read logs without changing them. It uses
// plain commands, because the scripts write, and a poll creates a log that is missing.

const maxRecordsPerAdvance = 512

// A State is a log as an observer sees it.
type State struct {
	Cache  string
	Exists bool
	Err    error // Err is set if the log could not be read.
	// Position is that of the newest record. Epoch is when the epoch began, in Unix microseconds.
	Position

	headID string
	tail   int64
}

// Observe returns the State of each cache's log.
func Observe(ctx context.Context, rdb redis.UniversalClient, prefix string, caches ...string) []State {
	pipe := rdb.Pipeline()
	replies := make([]*redis.SliceCmd, len(caches))
	for i, cache := range caches {
		replies[i] = pipe.HMGet(ctx, Key(prefix, cache), "epoch", "head", "tail", "stamp")
	}
	_, pipeErr := pipe.Exec(ctx)

	states := make([]State, len(caches))
	for i, reply := range replies {
		s := &states[i]
		s.Cache = caches[i]
		fields, err := reply.Result()
		switch {
		case redis.HasErrorPrefix(err, "WRONGTYPE"): // A key of another type counts as missing.
		case err != nil:
			s.Err = err
		case len(fields) != 4:
			s.Err = fmt.Errorf("%w: %w", errBadReply, pipeErr)
		default:
			parsed, _ := fmt.Sscan(fmt.Sprintln(fields...), &s.Epoch, &s.Seq, &s.tail, &s.headID)
			s.Exists = parsed == len(fields)
		}
	}
	return states
}

// These kinds of Event report records that the observer has missed.
const (
	Overrun  Kind = "overrun"  // Records left the log before they were read.
	Replaced Kind = "replaced" // The log was lost or rolled back, along with any unread records.
)

// An Event is a record, or a report that records were missed.
type Event struct {
	Kind   Kind
	Seq    int64
	IDs    []keyid.ID
	Missed int64 // Missed is the number of records in an Overrun.
}

// An Offset is how far an observer has read a log. The zero value is before the first record.
type Offset struct{ recordRef }

// End returns the offset of an observer that has read all of s.
func (s State) End() Offset { return Offset{recordRef{s.Seq, s.headID}} }

// Advance moves o towards the end of s by at most one page, and returns the events that it passed.
func (o *Offset) Advance(ctx context.Context, rdb redis.UniversalClient, prefix string, s State) (events []Event, err error) {
	if *o == s.End() {
		return nil, nil
	}
	if s.Seq <= o.seq {
		*o = s.End()
		return []Event{{Kind: Replaced}}, nil
	}

	first := max(o.seq+1, s.tail)
	var fields []string
	for seq := first; seq <= s.Seq && len(fields) < maxRecordsPerAdvance; seq++ {
		fields = append(fields, "r"+strconv.FormatInt(seq, 10))
	}
	texts, err := rdb.HMGet(ctx, Key(prefix, s.Cache), fields...).Result()
	if err != nil {
		return nil, err
	}

	reached := o.seq
	for i, text := range texts {
		reached = first + int64(i)
		r, ok := parseRecord(text)
		if !ok || r.seq != reached {
			continue
		}
		if r.seq > o.seq+1 {
			events = append(events, Event{Kind: Overrun, Missed: r.seq - o.seq - 1})
		} else if o.id != "" && r.prevID != o.id {
			events = append(events, Event{Kind: Replaced})
		}
		events = append(events, Event{Kind: r.kind, Seq: r.seq, IDs: r.targets})
		o.recordRef = r.recordRef
	}

	if reached > o.seq { // The last records of the page were gone or damaged.
		events = append(events, Event{Kind: Overrun, Missed: reached - o.seq})
		o.recordRef = recordRef{seq: reached}
		if reached == s.Seq {
			*o = s.End()
		}
	}
	return events, nil
}

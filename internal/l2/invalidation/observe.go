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
	// Position is that of the newest record. An Epoch is its start time in Unix microseconds.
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

// A Offset is how far an observer has read a log. The zero value is before the first record.
type Offset struct{ recordRef }

// End returns the offset of an observer that has read all of s.
func (s State) End() Offset { return Offset{recordRef{s.Seq, s.headID}} }

// Advance moves c towards the end of s by at most one page, and returns the events that it passed.
func (c *Offset) Advance(ctx context.Context, rdb redis.UniversalClient, prefix string, s State) (events []Event, err error) {
	if *c == s.End() {
		return nil, nil
	}
	if s.Seq <= c.seq {
		*c = s.End()
		return []Event{{Kind: Replaced}}, nil
	}

	first := max(c.seq+1, s.tail)
	var fields []string
	for seq := first; seq <= s.Seq && len(fields) < maxRecordsPerAdvance; seq++ {
		fields = append(fields, "r"+strconv.FormatInt(seq, 10))
	}
	texts, err := rdb.HMGet(ctx, Key(prefix, s.Cache), fields...).Result()
	if err != nil {
		return nil, err
	}

	reached := c.seq
	for i, text := range texts {
		reached = first + int64(i)
		r, ok := parseRecord(text)
		if !ok || r.seq != reached {
			continue
		}
		if r.seq > c.seq+1 {
			events = append(events, Event{Kind: Overrun, Missed: r.seq - c.seq - 1})
		} else if c.id != "" && r.prevID != c.id {
			events = append(events, Event{Kind: Replaced})
		}
		events = append(events, Event{Kind: r.kind, Seq: r.seq, IDs: r.targets})
		c.recordRef = r.recordRef
	}

	if reached > c.seq { // The last records of the page were gone or damaged.
		events = append(events, Event{Kind: Overrun, Missed: reached - c.seq})
		c.recordRef = recordRef{seq: reached}
		if reached == s.Seq {
			*c = s.End()
		}
	}
	return events, nil
}

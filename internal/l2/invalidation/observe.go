package invalidation

import (
	"context"
	"fmt"
	"strconv"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/keys/keyid"
)

// An onlooker reads a ledger with plain commands, since every script would create one that is
// missing.

const observedPage = 512 // records

// A State is a ledger as an onlooker sees it.
type State struct {
	Cache  string
	Exists bool
	Err    error // of the read
	// Position is that of the newest record. Its Epoch is when that began, in Unix microseconds.
	Position

	stamp string
	tail  int64
}

// Observe returns the State of each cache's ledger. It writes nothing.
func Observe(ctx context.Context, rdb redis.UniversalClient, prefix string, caches ...string) []State {
	pipe := rdb.Pipeline()
	replies := make([]*redis.SliceCmd, len(caches))
	for i, cache := range caches {
		replies[i] = pipe.HMGet(ctx, Key(prefix, cache), "epoch", "head", "tail", "stamp")
	}
	_, failure := pipe.Exec(ctx)
	states := make([]State, len(caches))
	for i, reply := range replies {
		s := &states[i]
		s.Cache = caches[i]
		switch f, err := reply.Result(); {
		case redis.HasErrorPrefix(err, "WRONGTYPE"): // as good as missing
		case err != nil:
			s.Err = err
		case len(f) != 4:
			s.Err = fmt.Errorf("%w: %w", errBadReply, failure)
		default:
			n, _ := fmt.Sscan(fmt.Sprintln(f...), &s.Epoch, &s.Seq, &s.tail, &s.stamp)
			s.Exists = n == len(f)
		}
	}
	return states
}

// The kinds of Event that are no record.
const (
	Overrun  Kind = "overrun"  // records left the log before they were read
	Replaced Kind = "replaced" // the ledger was lost or rolled back, with any records that were not yet read
)

// An Event is a record, or word that some were missed.
type Event struct {
	Kind   Kind
	Seq    int64
	IDs    []keyid.ID
	Missed int64 // for an Overrun
}

// A Cursor is an onlooker's place in a log. The zero value is before the first record.
type Cursor struct{ point }

// End returns the Cursor that is past all of s.
func (s State) End() Cursor { return Cursor{point{s.Seq, s.stamp}} }

// Advance moves c towards the end of s by a page at most, and returns what it passed.
func (c *Cursor) Advance(ctx context.Context, rdb redis.UniversalClient, prefix string, s State) (events []Event, err error) {
	switch {
	case *c == s.End():
		return nil, nil
	case s.Seq <= c.seq:
		*c = s.End()
		return []Event{{Kind: Replaced}}, nil
	}
	first := max(c.seq+1, s.tail)
	var fields []string
	for seq := first; seq <= s.Seq && len(fields) < observedPage; seq++ {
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
		} else if c.stamp != "" && r.prev != c.stamp {
			events = append(events, Event{Kind: Replaced})
		}
		events = append(events, Event{Kind: r.kind, Seq: r.seq, IDs: r.ids})
		c.point = r.point
	}
	if reached > c.seq {
		events = append(events, Event{Kind: Overrun, Missed: reached - c.seq})
		c.point = point{seq: reached}
		if reached == s.Seq {
			*c = s.End()
		}
	}
	return events, nil
}

package invalidation

import (
	"iter"
	"strconv"
	"strings"

	"github.com/corral/corral/internal/keys/keyid"
)

// A Kind says what a record invalidates.
type Kind string

// The kinds of record. A reader that meets another kind drops everything.
const (
	Keys  Kind = "k"
	Tags  Kind = "t"
	Clear Kind = "c"
)

// A Position is a point in a cache's history.
type Position struct {
	Epoch int64
	Seq   int64
}

func (p Position) before(q Position) bool {
	return p.Epoch < q.Epoch || p.Epoch == q.Epoch && p.Seq < q.Seq
}

func (p Position) max(q Position) Position {
	if p.before(q) {
		return q
	}
	return p
}

// A point names a record and, through its stamp, every record before it.
type point struct {
	seq   int64
	stamp string
}

// A record is one invalidation.
type record struct {
	kind  Kind
	epoch int64
	point
	prev string // the stamp of the record before
	ids  []keyid.ID
}

func (r record) position() Position { return Position{r.epoch, r.seq} }

// parseRecord reads "<kind> <epoch> <seq> <previous stamp> <stamp> <ids>".
func parseRecord(reply any) (r record, ok bool) {
	text, _ := reply.(string)
	f := strings.SplitN(text, " ", 6)
	if len(f) != 6 {
		return r, false
	}
	epoch, epochErr := strconv.ParseInt(f[1], 10, 64)
	seq, seqErr := strconv.ParseInt(f[2], 10, 64)
	ids, ok := keyid.Parse(f[5])
	r = record{Kind(f[0]), epoch, point{seq, f[4]}, f[3], ids}
	return r, ok && epochErr == nil && seqErr == nil
}

// parseHint yields a hint's records, up to any that is damaged. The first is whole, and
// each of the rest is ",<kind> <stamp> <ids>". They share the memory of their IDs.
func parseHint(body string) iter.Seq[record] {
	return func(yield func(record) bool) {
		text, rest, _ := strings.Cut(body, ",")
		for r, ok := parseRecord(text); ok && yield(r) && rest != ""; {
			text, rest, _ = strings.Cut(rest, ",")
			r, ok = r.parseNext(text)
		}
	}
}

func (r record) parseNext(text string) (record, bool) {
	kind, text, _ := strings.Cut(text, " ")
	stamp, text, whole := strings.Cut(text, " ")
	ids, ok := keyid.AppendParsed(r.ids[:0], text)
	return record{Kind(kind), r.epoch, point{r.seq + 1, stamp}, r.stamp, ids}, ok && whole
}

// NoRecord stands for the sequence number of a write that added no record.
const NoRecord = 0

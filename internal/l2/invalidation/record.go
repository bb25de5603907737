package invalidation

import (
	"strconv"
	"strings"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/keys/keyid"
)

// A Kind says what a record invalidates.
type Kind string

// These are the kinds of record. An instance that meets any other kind drops its whole L1.
const (
	Keys  Kind = "k"
	Tags  Kind = "t"
	Clear Kind = "c"
)

// NoRecord stands for the sequence number of a write that added no record.
const NoRecord = 0

// A Position is a point in a cache's history: an epoch, and a record's sequence number.
type Position struct {
	Epoch int64
	Seq   int64
}

func (p Position) before(q Position) bool {
	return p.Epoch < q.Epoch || (p.Epoch == q.Epoch && p.Seq < q.Seq)
}

func (p Position) max(q Position) Position {
	if p.before(q) {
		return q
	}
	return p
}

// A recordRef identifies a record. The sequence number alone does not, because a rollback reuses
// numbers. The ID is a digest of the previous record's ID, so it also identifies all before it.
type recordRef struct {
	seq int64
	id  string
}

// A record is one write in the log.
type record struct {
	recordRef
	kind    Kind
	epoch   int64
	prevID  string
	targets []keyid.ID // targets are the keys or tags to invalidate.
	// time is when the record was received, unless logClock.setTimes knows when it was written.
	time monotime.Time
}

func (r record) position() Position { return Position{r.epoch, r.seq} }

// parseRecord parses "<kind> <epoch> <seq> <previous ID> <ID> <targets>".
func parseRecord(reply any) (r record, ok bool) {
	text, _ := reply.(string)
	fields := strings.SplitN(text, " ", 6)
	if len(fields) != 6 {
		return r, false
	}
	epoch, epochErr := strconv.ParseInt(fields[1], 10, 64)
	seq, seqErr := strconv.ParseInt(fields[2], 10, 64)
	targets, ok := keyid.Parse(fields[5])
	r = record{recordRef{seq, fields[4]}, Kind(fields[0]), epoch, fields[3], targets, monotime.Now()}
	return r, ok && epochErr == nil && seqErr == nil
}

// parseRecords parses a script's list of records. It fails if any of them is damaged.
func parseRecords(reply any) (records []record, ok bool) {
	texts, _ := reply.([]any)
	records = make([]record, len(texts))
	for i, text := range texts {
		if records[i], ok = parseRecord(text); !ok {
			return nil, false
		}
	}
	return records, true
}

// parseNotification returns a notification's records, up to the first damaged one. The body is a
// full record, and then ",<kind> <ID> <targets>" for each further record.
func parseNotification(body string) []record {
	records := make([]record, 0, strings.Count(body, ",")+1)
	text, rest, _ := strings.Cut(body, ",")
	for r, ok := parseRecord(text); ok; r, ok = r.parseNext(text) {
		records = append(records, r)
		text, rest, _ = strings.Cut(rest, ",")
	}
	return records
}

// parseNext parses the short form of the record after r.
func (r record) parseNext(text string) (next record, ok bool) {
	kind, text, _ := strings.Cut(text, " ")
	id, text, complete := strings.Cut(text, " ")
	targets, ok := keyid.Parse(text)
	return record{recordRef{r.seq + 1, id}, Kind(kind), r.epoch, r.id, targets, r.time}, ok && complete
}

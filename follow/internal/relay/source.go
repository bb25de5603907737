package relay

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/corral/corral/follow/internal/source"
	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/l2/election"
)

const (
	// pollsPerTick is how often a reader looks at its queue when no hint tells it to.
	pollsPerTick = 8
	// positionPrefix keeps a relay's positions apart from those of any database.
	positionPrefix = "relay."
)

var (
	errGap        = errors.New("some of the rows that the leader relayed are missing")
	errUnreadable = errors.New("what the leader relayed cannot be read")
)

func notRelayed(column string) error {
	return fmt.Errorf("it reads column %q, which the leader's rules do not", column)
}

// Tables returns what a Source with tables subscribes to. A queue's name must differ if this does.
func Tables(tables []source.Table) string {
	wanted := make([]source.Table, len(tables))
	for i, table := range tables {
		wanted[i].TableName = table.TableName
		for _, key := range table.Keys { // The name of a Go type may differ between two builds.
			wanted[i].Keys = append(wanted[i].Keys, source.KeyColumn{Name: key.Name, Kind: key.Kind})
		}
	}
	text, _ := json.Marshal(wanted) // It is of strings, so this cannot fail.
	return string(text)
}

// A Source is a feed.Database whose changes come from a queue.
type Source struct {
	queue *election.Queue
	plan  source.Plan
	woken chan struct{}
}

// NewSource returns the Source of a plan's tables.
func NewSource(queue *election.Queue, plan source.Plan) *Source {
	return &Source{queue, plan, make(chan struct{}, 1)}
}

// Wake has the queue read now, if this instance is its reader.
func (s *Source) Wake() { syncx.TrySend(s.woken) }

// Identity returns nothing, as a relay has no settings.
func (*Source) Identity() (name, server string) { return "", "" }

// Probe finds no fault, as any instance can read a queue.
func (*Source) Probe(context.Context) error { return nil }

// Lead makes this instance the queue's reader. The term of any other then fails.
func (s *Source) Lead(_ context.Context, sink source.Sink) (source.Term, error) {
	// The queue must outlast a reader that dies, until another instance has taken its place.
	reader := election.Reader{ID: rand.Text()[:16], Keep: 2 * s.plan.IdleTimeout}
	first, err := s.queue.Open(reader, Tables(s.plan.Tables))
	if err != nil {
		return nil, err
	}
	return &term{Source: s, sink: sink, reader: reader, start: first, next: first}, nil
}

// A term is one time as a queue's reader.
type term struct {
	*Source
	sink   source.Sink
	reader election.Reader
	next   election.Cursor // Only Stream and Resign use it.
	tables []tableState    // They are as the last Barrier found them.

	mu        sync.Mutex
	start     election.Cursor // Every entry of its stream from here on is delivered.
	confirmed election.Cursor
	token     string
	reached   chan arrival // It is nil once the token has been echoed.
}

// An arrival is a checkpoint that a Barrier waits for.
type arrival struct {
	at     election.Cursor
	tables []tableState
}

func (t *term) Stream(ctx context.Context) error {
	for ctx.Err() == nil {
		entries, err := t.read()
		if err != nil {
			return err
		}
		for _, text := range entries {
			if err := t.deliver(text); err != nil {
				return err
			}
			t.next.Number++
		}
		if len(entries) > 0 {
			continue
		}
		select {
		case <-ctx.Done():
		case <-t.woken:
		case <-time.After(t.plan.BarrierInterval / pollsPerTick):
		}
	}
	return context.Cause(ctx)
}

// read returns the entries from next on. It moves to a new stream only at its first entry.
func (t *term) read() ([]string, error) {
	t.mu.Lock()
	token := t.token
	var confirmed int64
	if t.confirmed.Stream == t.next.Stream {
		confirmed = t.confirmed.Number
	}
	t.mu.Unlock()

	first, entries, err := t.queue.Read(t.reader, token, t.next, confirmed)
	if err != nil || first == t.next {
		return entries, err
	}
	if first.Number != 1 {
		return nil, errGap
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.start = first
	t.next = first
	return entries, nil
}

// deliver takes the entry at next.
func (t *term) deliver(text string) error {
	var e entry
	if json.Unmarshal([]byte(text), &e) != nil {
		return errUnreadable
	}
	var transactions []source.Changes
	for _, transaction := range e.Transactions {
		changes := t.sink.Begin()
		for _, c := range transaction {
			switch {
			case c.Table < 0 || c.Table >= len(t.plan.Tables):
				return errUnreadable
			case c.Before == nil && c.After == nil:
				changes.Table(c.Table)
			default:
				changes.Row(c.Table, c.Before.unpack(), c.After.unpack())
			}
		}
		transactions = append(transactions, changes)
	}
	if len(transactions) > 0 {
		_ = t.sink.Deliver(transactions...) // Nothing is vouched for or confirmed until it succeeds.
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	if e.Checkpoint != nil && e.Checkpoint.Token == t.token && t.reached != nil {
		t.reached <- arrival{t.next, e.Checkpoint.Tables}
		t.reached = nil
	}
	return nil
}

func (t *term) Barrier(ctx context.Context) (source.Snapshot, error) {
	reached := make(chan arrival, 1)
	t.mu.Lock()
	t.token = rand.Text()[:16]
	t.reached = reached
	t.mu.Unlock()
	t.Wake()

	select {
	case a := <-reached:
		t.tables = a.tables
		return t.pointOf(a)
	case <-ctx.Done():
		return source.Snapshot{}, context.Cause(ctx)
	}
}

func (t *term) pointOf(a arrival) (source.Snapshot, error) {
	if len(a.tables) != len(t.plan.Tables) {
		return source.Snapshot{}, errUnreadable
	}
	point := source.Snapshot{Position: fmt.Sprintf("%s%s.%d", positionPrefix, a.at.Stream, a.at.Number)}
	for i, table := range a.tables {
		if table.Problem == nil && len(table.Keys) != len(t.plan.Tables[i].Keys) {
			return source.Snapshot{}, errUnreadable
		}
		// Rows may have changed unseen between two streams.
		state := source.TableState{Signature: a.at.Stream + " " + table.Signature, Err: table.Problem.err()}
		for _, key := range table.Keys {
			state.KeyErrs = append(state.KeyErrs, key.err())
		}
		point.Tables = append(point.Tables, state)
	}
	return point, nil
}

func parsePosition(position string) (election.Cursor, bool) {
	rest, isRelays := strings.CutPrefix(position, positionPrefix)
	stream, text, _ := strings.Cut(rest, ".")
	number, err := strconv.ParseInt(text, 10, 64)
	return election.Cursor{Stream: stream, Number: number}, isRelays && err == nil
}

func (t *term) Continues(position string) bool {
	at, ok := parsePosition(position)
	t.mu.Lock()
	defer t.mu.Unlock()
	return ok && at.Stream == t.start.Stream && at.Number+1 >= t.start.Number
}

// Writers takes the word of the leader, which waits for the transactions themselves.
func (t *term) Writers(_ context.Context, table int) ([]string, error) {
	if t.tables[table].Settled {
		return nil, nil
	}
	return []string{"those that the leader waits for"}, nil
}

func (t *term) Confirm(position string) {
	if at, ok := parsePosition(position); ok {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.confirmed = at
	}
}

// Resign passes on the last Confirm. If that fails, the next reader repeats a little more.
func (t *term) Resign(context.Context) { _, _ = t.read() }

func (*term) Close(context.Context) {}

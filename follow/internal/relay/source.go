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

// readsPerInterval is how often a reader reads its queue in each BarrierInterval, if no
// notification wakes it.
const readsPerInterval = 8

var (
	errGap        = errors.New("some of the rows that the leader relayed are missing")
	errUnreadable = errors.New("what the leader relayed cannot be read")
)

func notRelayed(column string) error {
	return fmt.Errorf("it reads column %q, which the leader's rules do not", column)
}

// EncodeTables returns the text by which a Source subscribes to tables. Sources with different
// texts must use different queues.
func EncodeTables(tables []source.Table) string {
	text, _ := json.Marshal(tables) // Strings cannot fail to encode.
	return string(text)
}

// A Source is a source.Database whose changes come from a queue.
type Source struct {
	queue *election.Queue
	plan  source.Plan
	woken chan struct{}
}

// NewSource returns the Source of a plan's tables.
func NewSource(queue *election.Queue, plan source.Plan) *Source {
	return &Source{queue, plan, make(chan struct{}, 1)}
}

// Wake makes this instance read the queue now, if it is the reader.
func (s *Source) Wake() { syncx.TrySend(s.woken) }

// Identity returns nothing, as a relay has no settings.
func (*Source) Identity() (name, server string) { return "", "" }

// Probe always succeeds, as any instance can read a queue.
func (*Source) Probe(context.Context) error { return nil }

// Lead makes this instance the queue's reader. The previous reader's term then fails.
func (s *Source) Lead(_ context.Context, sink source.Sink) (source.Term, error) {
	// The queue must outlast a reader that dies, until another instance has taken over.
	reader := election.Reader{ID: rand.Text()[:16], TTL: 2 * s.plan.IdleTimeout}
	first, err := s.queue.Open(reader, EncodeTables(s.plan.Tables))
	if err != nil {
		return nil, err
	}
	return &term{Source: s, sink: sink, reader: reader, start: first, next: first}, nil
}

// A term is one period as a queue's reader. It implements source.Term.
type term struct {
	*Source
	sink   source.Sink
	reader election.Reader
	next   election.MessageID // Only Stream and Resign use next.
	tables []tableState       // tables comes from the marker of the last Barrier.

	mu        sync.Mutex
	start     election.MessageID // The term delivers every message of the stream from start on.
	confirmed election.MessageID
	token     string
	reached   chan *marker // reached is nil once the token has been echoed.
}

func (t *term) Stream(ctx context.Context) error {
	for ctx.Err() == nil {
		messages, err := t.read()
		if err != nil {
			return err
		}
		for _, text := range messages {
			if err := t.deliver(text); err != nil {
				return err
			}
			t.next.Number++
		}
		if len(messages) > 0 {
			continue
		}
		select {
		case <-ctx.Done():
		case <-t.woken:
		case <-time.After(t.plan.BarrierInterval / readsPerInterval):
		}
	}
	return context.Cause(ctx)
}

// read returns the messages from next on. It joins a new stream only at its first message.
func (t *term) read() ([]string, error) {
	t.mu.Lock()
	token := t.token
	var confirmed int64
	if t.confirmed.Stream == t.next.Stream {
		confirmed = t.confirmed.Number
	}
	t.mu.Unlock()

	first, messages, err := t.queue.Read(t.reader, token, t.next, confirmed)
	if err != nil || first == t.next {
		return messages, err
	}
	if first.Number != 1 {
		return nil, errGap
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.start = first
	t.next = first
	return messages, nil
}

// deliver passes the rows of the message at t.next to the sink, and its marker to Barrier.
func (t *term) deliver(text string) error {
	var m message
	if json.Unmarshal([]byte(text), &m) != nil {
		return errUnreadable
	}
	var transactions []source.Changes
	for _, transaction := range m.Transactions {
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
	// Failed removals are retried. Until they succeed, nothing is checkpointed or confirmed.
	_ = t.sink.Deliver(transactions...)

	t.mu.Lock()
	defer t.mu.Unlock()
	if m.Marker != nil && m.Marker.Token == t.token && t.reached != nil {
		m.Marker.id = t.next
		t.reached <- m.Marker
		t.reached = nil
	}
	return nil
}

func (t *term) Barrier(ctx context.Context) (source.BarrierResult, error) {
	reached := make(chan *marker, 1)
	t.mu.Lock()
	t.token = rand.Text()[:16]
	t.reached = reached
	t.mu.Unlock()
	t.Wake()

	select {
	case m := <-reached:
		t.tables = m.Tables
		return t.barrierResult(m)
	case <-ctx.Done():
		return source.BarrierResult{}, context.Cause(ctx)
	}
}

func (t *term) barrierResult(m *marker) (source.BarrierResult, error) {
	if len(m.Tables) != len(t.plan.Tables) {
		return source.BarrierResult{}, errUnreadable
	}
	result := source.BarrierResult{Position: fmt.Sprintf("%s.%d", m.id.Stream, m.id.Number)}
	for i, table := range m.Tables {
		if table.Problem.Text == "" && len(table.Keys) != len(t.plan.Tables[i].Keys) {
			return source.BarrierResult{}, errUnreadable
		}
		// The signature includes the stream, since changes may be lost between two streams.
		state := source.TableState{
			Signature: m.id.Stream + " " + table.Signature,
			Err:       source.DecodeError(table.Problem),
		}
		for _, key := range table.Keys {
			state.KeyErrs = append(state.KeyErrs, source.DecodeError(key))
		}
		result.Tables = append(result.Tables, state)
	}
	return result, nil
}

// parsePosition reads a position from Barrier. For a database's position, it returns the ID of a
// stream that does not exist.
func parsePosition(position string) election.MessageID {
	stream, text, _ := strings.Cut(position, ".")
	number, _ := strconv.ParseInt(text, 10, 64)
	return election.MessageID{Stream: stream, Number: number}
}

func (t *term) Continues(position string) bool {
	id := parsePosition(position)
	t.mu.Lock()
	defer t.mu.Unlock()
	return id.Stream == t.start.Stream && id.Number+1 >= t.start.Number
}

// Writers returns a placeholder for as long as the leader is waiting for the real transactions.
func (t *term) Writers(_ context.Context, table int) ([]string, error) {
	if t.tables[table].WritersDone {
		return nil, nil
	}
	return []string{"the transactions that the leader waits for"}, nil
}

func (t *term) Confirm(position string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.confirmed = parsePosition(position)
}

// Resign sends the last confirmed position to the queue. If that fails, the next reader only
// delivers a few messages again.
func (t *term) Resign(context.Context) { _, _ = t.read() }

func (*term) Close(context.Context) {}

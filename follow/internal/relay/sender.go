package relay

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/corral/corral/follow/internal/source"
	"github.com/corral/corral/internal/l2/election"
)

const (
	// maxSubscriptions is how many sets of rules a leader relays to. Further sets are not followed.
	maxSubscriptions = 8
	// maxTransactionBytes limits the rows that one transaction relays. A table with a row that does
	// not fit is relayed as a change of all its rows.
	maxTransactionBytes = 2 << 20
	// bytesPerRemoval converts relayed bytes to removals, by which sources limit their memory.
	bytesPerRemoval = 64
)

// A Sender is the leader's side of the relay. Begin and Deliver may be called at any time, but the
// other methods only by one goroutine. A Sender with no subscriptions does not use Redis.
type Sender struct {
	election *election.Election
	tables   []source.Table

	subscriptions atomic.Pointer[[]*Subscription] // The list is copied on write.
	running       sync.WaitGroup
}

// NewSender returns the Sender of a leader that follows tables.
func NewSender(e *election.Election, tables []source.Table) *Sender {
	return &Sender{election: e, tables: tables}
}

func (s *Sender) current() []*Subscription {
	if list := s.subscriptions.Load(); list != nil {
		return *list
	}
	return nil
}

// Begin returns a new Transaction, or nil if nobody subscribes.
func (s *Sender) Begin() *Transaction {
	subscriptions := s.current()
	if len(subscriptions) == 0 {
		return nil
	}
	return &Transaction{subscriptions: subscriptions}
}

// Deliver queues a Transaction from Begin for each subscription, and does not wait for Redis. It
// must be given a nil one too, since a subscription may have started after that Begin.
func (s *Sender) Deliver(t *Transaction) {
	for _, subscription := range s.current() {
		subscription.addToBacklog(t.changesFor(subscription))
	}
}

// Refresh reads each reader's latest token, and returns the subscriptions. The caller then
// completes a barrier, and passes its result to SendMarker. Refresh starts a subscription for each
// new queue in names, which runs until the queue expires, ctx ends or Stop is called.
func (s *Sender) Refresh(ctx context.Context, names []string) []*Subscription {
	var live []*Subscription
	for _, subscription := range s.current() {
		if subscription.refresh() {
			live = append(live, subscription)
		} else {
			subscription.stop()
		}
	}
	for _, name := range names {
		known := slices.ContainsFunc(live, func(s *Subscription) bool { return s.name == name })
		if known || len(live) >= maxSubscriptions {
			continue
		}
		if subscription := s.subscribe(ctx, name); subscription != nil {
			live = append(live, subscription)
		}
	}
	s.subscriptions.Store(&live)
	return live
}

// subscribe starts a new stream. It returns nil if the queue has no reader, or cannot be read now.
func (s *Sender) subscribe(ctx context.Context, name string) *Subscription {
	queue := s.election.Queue(name)
	text, token, err := queue.Peek()
	var wanted []source.Table
	if err != nil || json.Unmarshal([]byte(text), &wanted) != nil {
		return nil
	}
	subscription := &Subscription{
		name:         name,
		queue:        queue,
		stream:       rand.Text()[:16],
		token:        token,
		wanted:       wanted,
		leaderTables: s.tables,
		histories:    make([]tableHistory, len(wanted)),
		hasWork:      make(chan struct{}, 1),
	}
	for _, table := range wanted {
		index := slices.IndexFunc(s.tables, func(t source.Table) bool { return t.TableName == table.TableName })
		subscription.leaderIndexes = append(subscription.leaderIndexes, index)
	}

	ctx, subscription.stop = context.WithCancel(ctx)
	s.running.Go(func() { subscription.send(ctx) })
	return subscription
}

// Stop ends every stream. It must be called when a term ends. The Sender may be used again.
func (s *Sender) Stop() {
	for _, subscription := range s.current() {
		subscription.stop()
	}
	s.subscriptions.Store(nil)
	s.running.Wait()
}

// A Transaction collects the rows that one database transaction has to relay. A table is given as
// its index in the leader's Plan. A nil Transaction wants no rows.
type Transaction struct {
	subscriptions []*Subscription // These subscriptions existed when the transaction began.
	rows          []change
	wholeTables   []int // Any row of these tables may have changed.
	size          int
}

// Wants reports whether the rows of a table are to be added.
func (t *Transaction) Wants(table int) bool {
	if t == nil || slices.Contains(t.wholeTables, table) {
		return false
	}
	wants := func(s *Subscription) bool { return slices.Contains(s.leaderIndexes, table) }
	return slices.ContainsFunc(t.subscriptions, wants)
}

// Row adds a changed row of a table that t Wants. Only the values of the given columns go to Redis.
func (t *Transaction) Row(table int, before, after *source.Row, columnsBefore, columnsAfter []string) {
	c := change{Table: table, Before: packRow(before, columnsBefore), After: packRow(after, columnsAfter)}
	text, _ := json.Marshal(c) // Strings and numbers cannot fail to encode.
	c.size = len(text)
	if t.size+c.size > maxTransactionBytes {
		t.Table(table)
		return
	}
	t.rows = append(t.rows, c)
	t.size += c.size
}

// Table records that any row of a table may have changed.
func (t *Transaction) Table(table int) {
	if t.Wants(table) {
		t.wholeTables = append(t.wholeTables, table)
	}
}

// Len returns the size of t, counted in removals. It is 0 only if there is nothing to relay.
func (t *Transaction) Len() int {
	if t == nil {
		return 0
	}
	return len(t.wholeTables) + (t.size+bytesPerRemoval-1)/bytesPerRemoval
}

// changesFor returns the changes of the tables that s wants, under the reader's table indexes.
func (t *Transaction) changesFor(s *Subscription) (changes []change) {
	if t == nil || !slices.Contains(t.subscriptions, s) {
		return s.allTablesChanged() // The transaction began before s, so its rows were not kept.
	}
	for _, table := range t.wholeTables {
		if index := slices.Index(s.leaderIndexes, table); index >= 0 {
			changes = append(changes, change{Table: index})
		}
	}
	for _, c := range t.rows {
		if index := slices.Index(s.leaderIndexes, c.Table); index >= 0 && !slices.Contains(t.wholeTables, c.Table) {
			changes = append(changes, change{index, c.Before, c.After, c.size})
		}
	}
	return changes
}

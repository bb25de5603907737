package relay

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral/follow/internal/source"
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/l2/election"
)

const (
	// maxBacklogBytes limits the rows that wait for one queue. Beyond it the rows are dropped, and
	// the reader is told that any row may have changed.
	maxBacklogBytes = 2 * maxTransactionBytes
	// minChangeBytes is what a change of a whole table, which has no rows, counts for.
	minChangeBytes = 32
	// appendInterval is the least time between two messages, so that a busy database fills a few
	// large messages rather than many small ones.
	appendInterval   = 5 * time.Millisecond
	appendRetryDelay = 100 * time.Millisecond
)

// A Subscription is one stream from the leader to the standbys that have one set of rules.
type Subscription struct {
	name          string
	queue         *election.Queue
	stream        string
	wanted        []source.Table // The reader subscribes to the wanted tables.
	leaderTables  []source.Table
	leaderIndexes []int // leaderIndexes has each wanted table's index in leaderTables, or -1.
	stop          context.CancelFunc
	lost          atomic.Bool // The queue no longer continues the stream.
	hasWork       chan struct{}

	// Only the goroutine that calls Refresh and SendMarker uses these fields.
	token     string
	histories []tableHistory // histories is in the order of wanted.

	mu          sync.Mutex
	backlog     message
	backlogSize int
}

// A tableHistory is what the leader has seen of a subscribed table since the stream began.
type tableHistory struct {
	signature string
	// version counts the barriers at which the table was altered or broken. Markers carry it as the
	// signature, so that a reader notices even a change that was undone before its next marker.
	version int
	writers source.WriterWait
}

// refresh reads the reader's token, and reports whether the stream should continue.
func (s *Subscription) refresh() bool {
	tables, token, err := s.queue.Peek()
	if err != nil {
		return !s.lost.Load() // The next marker echoes the older token again, which is safe.
	}
	s.token = token
	return !s.lost.Load() && tables != ""
}

// SendMarker queues a marker for a barrier of term that began after the last Refresh. It waits up
// to writersTimeout for the writers of each new or altered table, and fails only if the database
// does.
func (s *Subscription) SendMarker(
	ctx context.Context, term source.Term, barrier source.BarrierResult, writersTimeout time.Duration,
) error {
	tables := make([]tableState, len(s.wanted))
	for i, leaderIndex := range s.leaderIndexes {
		if leaderIndex < 0 {
			err := fmt.Errorf("the leader does not follow table %q", s.wanted[i].TableName)
			tables[i].Problem = source.EncodeError(err)
			continue
		}

		found := barrier.Tables[leaderIndex]
		history := &s.histories[i]
		if found.Err != nil || found.Signature != history.signature {
			*history = tableHistory{signature: found.Signature, version: history.version + 1}
		}
		if found.Err != nil {
			tables[i].Problem = source.EncodeError(found.Err)
			continue
		}
		if err := history.writers.Check(ctx, term, leaderIndex, writersTimeout); err != nil {
			return err
		}
		tables[i] = tableState{
			Signature:   strconv.Itoa(history.version),
			WritersDone: history.writers.Done(),
			Keys:        s.keyProblems(i, found),
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.backlog.Marker = &marker{Token: s.token, Tables: tables} // The new marker supersedes one that is unsent.
	syncx.TrySend(s.hasWork)
	return nil
}

// keyProblems returns the problem, if any, of each key column of a wanted table. The source has
// checked only the leader's own key columns. Any other is refused, as its type may not fit the key.
func (s *Subscription) keyProblems(table int, found source.TableState) (problems []election.Problem) {
	checked := s.leaderTables[s.leaderIndexes[table]].Keys
	for _, key := range s.wanted[table].Keys {
		err := fmt.Errorf("the leader has no such key in column %q", key.Name)
		same := func(k source.KeyColumn) bool { return k.Name == key.Name && k.Kind == key.Kind }
		if i := slices.IndexFunc(checked, same); i >= 0 {
			err = found.KeyErrs[i]
		}
		problems = append(problems, source.EncodeError(err))
	}
	return problems
}

// allTablesChanged returns a change of all rows for each wanted table that the leader follows.
func (s *Subscription) allTablesChanged() (changes []change) {
	for i, leaderIndex := range s.leaderIndexes {
		if leaderIndex >= 0 {
			changes = append(changes, change{Table: i})
		}
	}
	return changes
}

func (s *Subscription) addToBacklog(changes []change) {
	if len(changes) == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.backlog.Transactions = append(s.backlog.Transactions, changes)
	for _, c := range changes {
		s.backlogSize += max(c.size, minChangeBytes)
	}
	if s.backlogSize > maxBacklogBytes {
		s.backlog.Transactions = [][]change{s.allTablesChanged()}
		s.backlogSize = 0
	}
	syncx.TrySend(s.hasWork)
}

func (s *Subscription) takeBacklog() message {
	s.mu.Lock()
	defer s.mu.Unlock()
	taken := s.backlog
	s.backlog = message{}
	s.backlogSize = 0
	return taken
}

// send appends the backlog, a message at a time, until ctx ends or the queue is lost. It has a
// goroutine of its own, so that the leader's own removals never wait for a reader.
func (s *Subscription) send(ctx context.Context) {
	id := election.MessageID{Stream: s.stream, Number: 1}
	var unsent []byte
	for ctx.Err() == nil {
		if unsent == nil {
			select {
			case <-ctx.Done():
				return
			case <-s.hasWork:
			}
			unsent, _ = json.Marshal(s.takeBacklog()) // Strings and numbers cannot fail to encode.
		}

		delay := appendRetryDelay
		switch err := s.queue.Append(id, unsent); {
		case errors.Is(err, election.ErrQueueLost):
			s.lost.Store(true)
			return
		case err == nil:
			unsent = nil
			id.Number++
			delay = appendInterval
		}
		syncx.Await(ctx, nil, monotime.Now().Add(delay))
	}
}

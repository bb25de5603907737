package relay

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/corral/corral/follow/internal/source"
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/l2/election"
)

const (
	// maxBacklog is how many bytes may wait for one queue. Past that, every subscribed table counts
	// as changed whole.
	maxBacklog = 2 * maxTransaction
	// appendGap is the least time between two entries, so that a busy database fills few large
	// ones.
	appendGap = 5 * time.Millisecond
	// appendAgain is the pause after an entry that Redis has not taken.
	appendAgain = 100 * time.Millisecond
)

// A Subscription is one stream from the leader to the instances with one set of rules.
type Subscription struct {
	name     string
	queue    *election.Queue
	stream   string
	wanted   []source.Table // These are the reader's tables.
	followed []source.Table // These are the leader's tables.
	sources  []int          // It has each wanted table's index in followed, or -1.
	stop     context.CancelFunc
	lost     atomic.Bool // The queue no longer continues the stream.
	hasWork  chan struct{}

	// These belong to the goroutine of the leader's rounds.
	token   string
	watches []watch // There is one for each wanted table.

	mu          sync.Mutex
	backlog     entry
	backlogSize int
}

// A watch is what the leader has seen of a subscribed table since the stream began.
type watch struct {
	signature string
	// changes counts the barriers at which the table was altered or broken. The reader sees only
	// some checkpoints, and would otherwise miss a change that was undone between two of them.
	changes int
	writers WriterWait
}

// poll reads the reader's token, and reports whether the stream is to go on.
func (s *Subscription) poll() bool {
	tables, token, err := s.queue.Peek()
	if err == nil { // Otherwise the older token is echoed again, which is still true.
		s.token = token
	}
	return !s.lost.Load() && (err != nil || tables != "")
}

// Checkpoint follows a barrier of term that began after the last Poll. It waits up to patience for
// the writers of each table that has yet to settle, and fails only if the database does.
func (s *Subscription) Checkpoint(ctx context.Context, term source.Term, point source.Snapshot, patience time.Duration) error {
	reached := &checkpoint{Token: s.token, Tables: make([]tableState, len(s.wanted))}
	for i, source := range s.sources {
		if source < 0 {
			reached.Tables[i].Problem = problemOf(fmt.Errorf("the leader does not follow table %q", s.wanted[i].TableName))
			continue
		}
		found := point.Tables[source]
		w := &s.watches[i]
		if found.Err != nil || found.Signature != w.signature {
			*w = watch{signature: found.Signature, changes: w.changes + 1}
		}
		if found.Err != nil {
			reached.Tables[i].Problem = problemOf(found.Err)
			continue
		}
		if err := w.writers.Look(ctx, term, source, patience); err != nil {
			return err
		}
		reached.Tables[i] = tableState{
			Signature: fmt.Sprintf("%x.%d", xxhash.Sum64String(found.Signature), w.changes),
			Settled:   w.writers.Over(),
			Keys:      s.keyProblems(i, found),
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.backlog.Checkpoint = reached // It says all that an unsent earlier one does.
	syncx.TrySend(s.hasWork)
	return nil
}

// keyProblems judges the key columns of a wanted table. The catalogue has been asked only about the
// leader's own, so any other may be of a type that spells a key in another way.
func (s *Subscription) keyProblems(table int, found source.TableState) (problems []*problem) {
	checked := s.followed[s.sources[table]].Keys
	for _, key := range s.wanted[table].Keys {
		at := slices.IndexFunc(checked, func(k source.KeyColumn) bool { return k.Name == key.Name && k.Kind == key.Kind })
		if at < 0 {
			problems = append(problems, problemOf(fmt.Errorf("the leader has no such key in column %q", key.Name)))
		} else {
			problems = append(problems, problemOf(found.KeyErrs[at]))
		}
	}
	return problems
}

// everything returns a change of each table whole.
func (s *Subscription) everything() (changes []change) {
	for i, source := range s.sources {
		if source >= 0 {
			changes = append(changes, change{Table: i})
		}
	}
	return changes
}

// add puts a transaction in the backlog.
func (s *Subscription) add(changes []change) {
	if len(changes) == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.backlog.Transactions = append(s.backlog.Transactions, changes)
	for _, c := range changes {
		s.backlogSize += c.size()
	}
	if s.backlogSize > maxBacklog {
		s.backlog.Transactions = [][]change{s.everything()}
		s.backlogSize = 0
	}
	syncx.TrySend(s.hasWork)
}

func (s *Subscription) takeBacklog() entry {
	s.mu.Lock()
	defer s.mu.Unlock()
	taken := s.backlog
	s.backlog = entry{}
	s.backlogSize = 0
	return taken
}

// send appends the backlog, an entry at a time, until ctx ends or the queue is lost. It has a
// goroutine of its own, so that the leader's own removals never wait for a reader.
func (s *Subscription) send(ctx context.Context) {
	at := election.Cursor{Stream: s.stream, Number: 1}
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.hasWork:
		}
		data, _ := json.Marshal(s.takeBacklog()) // It is of strings and numbers, so this cannot fail.
		for err := s.queue.Append(at, data); err != nil; err = s.queue.Append(at, data) {
			if errors.Is(err, election.ErrQueueLost) {
				s.lost.Store(true)
				return
			}
			syncx.Await(ctx, nil, monotime.Now().Add(appendAgain))
			if ctx.Err() != nil {
				return
			}
		}
		at.Number++
		syncx.Await(ctx, nil, monotime.Now().Add(appendGap))
		if ctx.Err() != nil {
			return
		}
	}
}

package invalidation

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/redisx"
)

var errCheckpointRefused = errors.New("the invalidation log was cleared, rolled back or moved since its time was read")

// A Checkpoint is a follower's statement that one of its rules has handled every change which the
// database committed before a time.
type Checkpoint struct {
	Rule string
	// At is that time in microseconds, by the clock of the Redis server that has the log. It is 0
	// if the rule has no checkpoint.
	At int64
	// SourcePosition is where a follower that takes over is to resume in the database's changes.
	SourcePosition string
}

// Checkpoints returns the time by the clock of the log's server, and the Checkpoint of each rule.
func (l *Log) Checkpoints(rules []string) (now int64, checkpoints []Checkpoint, err error) {
	checkpoints = make([]Checkpoint, len(rules))
	for i, rule := range rules {
		checkpoints[i].Rule = rule
	}
	now, err = l.syncCheckpoints(checkpoints)
	return now, checkpoints, err
}

// SaveCheckpoints saves checkpoints that all have the same At. The caller must have read that time
// before it did the work that they cover, so that a command which arrives late is still true.
func (l *Log) SaveCheckpoints(checkpoints []Checkpoint) error {
	_, err := l.syncCheckpoints(checkpoints)
	if !errors.Is(err, errCheckpointRefused) {
		return err
	}
	// If records were lost, the poll starts a new epoch, which removes all that they had removed.
	if err := l.poll(false); err != nil {
		return err
	}
	_, err = l.syncCheckpoints(checkpoints)
	return err
}

// syncCheckpoints saves checkpoints unless their At is 0, and overwrites them with the log's.
func (l *Log) syncCheckpoints(checkpoints []Checkpoint) (now int64, _ error) {
	l.mu.Lock()
	op := redisx.Op{Call: &l.calls.checkpoint, Args: []any{l.epoch, l.seenRecordsLocked(), checkpoints[0].At}}
	l.mu.Unlock()
	for _, c := range checkpoints {
		op.Args = append(op.Args, c.Rule, c.SourcePosition)
	}
	l.Executor.Do(&op)
	if op.Err != nil {
		return 0, op.Err
	}

	reply, _ := op.Reply.([]any)
	if len(reply) != 1+len(checkpoints) {
		return 0, errCheckpointRefused
	}
	for i := range checkpoints {
		text, _ := reply[1+i].(string)
		at, sourcePosition, _ := strings.Cut(text, " ")
		checkpoints[i].At, _ = strconv.ParseInt(at, 10, 64)
		checkpoints[i].SourcePosition = sourcePosition
	}
	now, _ = reply[0].(int64)
	return now, nil
}

// FollowerRules are the rules by which one database follower invalidates a cache.
type FollowerRules struct {
	Rules  []string
	MaxLag time.Duration // MaxLag is how far the follower may lag. monotime.Longest sets no limit.
}

// FollowerProgress tracks how far a database's changes are known to have been applied to a cache.
// Each poll updates it from the rules' checkpoints. The zero value describes a cache with no
// follower in this process, which has no staleness deadline.
type FollowerProgress struct {
	// staleAtFromEnd is monotime.Forever minus the staleness deadline, so that zero means never.
	staleAtFromEnd atomic.Int64
	maxLag         atomic.Int64    // maxLag is the followers' shortest MaxLag, or 0 before any Add.
	suspectedAt    monotime.Atomic // suspectedAt is the time of the last SuspectRollback, or 0.

	mu         sync.Mutex
	followers  []*FollowerRules
	combined   *FollowerRules // combined merges the rules of followers, and is nil without any.
	watermark  monotime.Time
	advancedAt monotime.Time
}

// Add makes the cache's freshness depend on a follower's rules, until remove is called.
func (f *FollowerProgress) Add(rules *FollowerRules) (remove func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.followers = append(f.followers, rules)
	f.watermark = monotime.Never
	f.advancedAt = monotime.Never
	f.combineLocked()
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.followers = slices.DeleteFunc(f.followers, func(other *FollowerRules) bool { return other == rules })
		f.combineLocked()
	}
}

func (f *FollowerProgress) combineLocked() {
	combined := &FollowerRules{MaxLag: monotime.Longest}
	for _, follower := range f.followers {
		combined.Rules = append(combined.Rules, follower.Rules...)
		combined.MaxLag = min(combined.MaxLag, follower.MaxLag)
	}
	f.combined = combined
	if len(f.followers) == 0 {
		f.combined = nil
	}
	f.maxLag.Store(int64(combined.MaxLag))
	f.updateDeadlineLocked()
}

func (f *FollowerProgress) updateDeadlineLocked() {
	staleAt := monotime.Forever
	if f.combined != nil && f.combined.MaxLag < monotime.Longest {
		staleAt = f.watermark.Add(f.combined.MaxLag)
	}
	f.staleAtFromEnd.Store(int64(monotime.Forever - staleAt))
}

// EverFollowed reports whether Add has ever been called.
func (f *FollowerProgress) EverFollowed() bool { return f.maxLag.Load() != 0 }

// Rules returns the combined rules of the cache's followers, or nil if it has none.
func (f *FollowerProgress) Rules() *FollowerRules {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.combined
}

// Advance notes that rules, a result of Rules, have handled every change from before watermark.
// This instance must already have applied the records that they made. Advance does nothing if a
// follower has been added or removed since Rules returned.
func (f *FollowerProgress) Advance(rules *FollowerRules, watermark monotime.Time) {
	if rules == nil {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if rules == f.combined {
		f.watermark = max(f.watermark, watermark)
		f.advancedAt = monotime.Now()
		f.updateDeadlineLocked()
	}
}

// Watermark returns a time before which every change in the database has been applied here.
func (f *FollowerProgress) Watermark() monotime.Time {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.combined == nil {
		return monotime.Forever
	}
	return f.watermark
}

// StaleAt returns the staleness deadline: the time at which the followers will lag by more than
// their MaxLag, unless they advance. As with Log.Watermark, read it before the value.
func (f *FollowerProgress) StaleAt() monotime.Time {
	return monotime.Forever - monotime.Time(f.staleAtFromEnd.Load())
}

// EntryStaleAt returns the staleness deadline of one entry, given the cache's from StaleAt. However
// far the followers lag, an entry may be served for their MaxLag from when its load began.
func (f *FollowerProgress) EntryStaleAt(loadBegan, staleAt monotime.Time) monotime.Time {
	return max(staleAt, loadBegan.Add(time.Duration(f.maxLag.Load())))
}

// SuspectRollback notes that Redis has failed. It may come back with an earlier state, and so with
// entries that a follower had removed.
func (f *FollowerProgress) SuspectRollback() {
	if f.Rules() != nil {
		f.suspectedAt.Store(monotime.Now())
	}
}

// FollowerNeedsPoll reports whether a followed cache must poll before it trusts an L2 entry. It
// must if it has not polled since SuspectRollback, or if its staleness deadline has passed and it
// has not read the checkpoints for one poll interval.
func (l *Log) FollowerNeedsPoll(now monotime.Time) bool {
	f := l.Follower
	if suspectedAt := f.suspectedAt.Load(); suspectedAt != 0 && l.Watermark() < suspectedAt {
		return true
	}
	if now < f.StaleAt() {
		return false
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return now.Sub(f.advancedAt) >= l.pollInterval()
}

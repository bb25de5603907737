package invalidation

import (
	"errors"
	"strconv"
	"strings"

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
	// SourcePosition is where the next leader is to continue in the database's changes.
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

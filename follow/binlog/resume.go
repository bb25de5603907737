package binlog

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"
)

// maxReplayBytes limits how much of the log a new leader reads in order to avoid a Clear. Entries
// go stale while it catches up, so a longer replay would cost more loads than it saves.
const maxReplayBytes = 128 << 20

// openLog starts the term's dump. It resumes from the oldest of the checkpoints that it can, and
// otherwise starts at the end of the log, which makes the follower clear its caches.
func (t *term) openLog(ctx context.Context, checkpoints []string) error {
	candidates, err := t.replayable(ctx, checkpoints)
	if err != nil {
		return err
	}
	if unreadable := t.unreadableAt.Swap(nil); unreadable != nil {
		candidates = slices.DeleteFunc(candidates, func(p position) bool { return !unreadable.before(p) })
	}
	if len(candidates) > 0 {
		from := slices.MinFunc(candidates, position.compare)
		t.dump, err = t.openDump(ctx, from)
		switch {
		case errors.Is(err, errUnreadable): // The file has been purged just now.
		case err != nil:
			return err
		case t.dump.at.created == from.created:
			t.resumed.positions = candidates
			t.resumed.verify(t.dump.at)
			return nil
		default: // The log has been reset.
			t.dump.close()
		}
	}

	t.dump, err = t.openDumpAtEnd(ctx)
	return err
}

// replayable returns the checkpoints that are in this server's log, at most maxReplayBytes from its
// end.
func (t *term) replayable(ctx context.Context, checkpoints []string) (found []position, _ error) {
	if len(checkpoints) == 0 {
		return nil, nil
	}
	files, err := t.query(ctx, "SHOW BINARY LOGS")
	if err != nil {
		return nil, err
	}

	var laterBytes uint64 // laterBytes is the size of the files after the present one.
	for _, file := range slices.Backward(files) {
		end, err := parsePosition(file[0], file[1])
		if err != nil || laterBytes > maxReplayBytes {
			return found, err
		}
		for _, checkpoint := range checkpoints {
			p, ok := decodePosition(checkpoint, t.serverDigest())
			// A request for a dump has only 32 bits for the offset.
			inFile := ok && p.number == end.number && p.offset <= min(end.offset, math.MaxUint32)
			if inFile && laterBytes+end.offset-p.offset <= maxReplayBytes {
				p.file = end.file
				found = append(found, p)
			}
		}
		laterBytes += end.offset
	}
	return found, nil
}

// Continues reports whether this term's dump has passed through an earlier term's position.
func (t *term) Continues(checkpoint string) bool {
	p, ok := decodePosition(checkpoint, t.serverDigest())
	return ok && t.resumed.has(p)
}

// A checkpointSet has the checkpoints that a term resumes from. It is safe for concurrent use.
type checkpointSet struct {
	mu        sync.Mutex
	positions []position
}

// verify drops the checkpoints whose file has the same name as one that the dump has reached, but
// was begun at another time, as after a reset of the log.
func (s *checkpointSet) verify(file position) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.positions = slices.DeleteFunc(s.positions, func(p position) bool {
		return p.number == file.number && p.created != file.created
	})
}

func (s *checkpointSet) has(checkpoint position) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.ContainsFunc(s.positions, func(p position) bool {
		return p.compare(checkpoint) == 0 && p.created == checkpoint.created
	})
}

package source

import (
	"context"
	"slices"
	"time"
)

const writersPollInterval = 5 * time.Millisecond

// A WriterWait waits for the transactions that were writing a table at its first Check. Their
// changes may never be delivered, so the table's caches must be cleared after they have ended: a
// value that is loaded earlier could miss one of their commits.
type WriterWait struct {
	started bool
	writers []string
}

// Started reports whether Check has listed the transactions.
func (w *WriterWait) Started() bool { return w.started }

// Done reports whether all of the transactions have ended.
func (w *WriterWait) Done() bool { return w.started && len(w.writers) == 0 }

// Check finds which of the transactions are still open. The first call keeps checking for up to
// timeout, since most transactions are short. Later calls check once.
func (w *WriterWait) Check(ctx context.Context, term Term, table int, timeout time.Duration) error {
	if w.started {
		timeout = 0
	}
	deadline := time.Now().Add(timeout)
	for !w.Done() {
		writers, err := term.Writers(ctx, table)
		if err != nil {
			return err
		}
		if w.started {
			writers = slices.DeleteFunc(writers, func(name string) bool { return !slices.Contains(w.writers, name) })
		}
		w.started = true
		w.writers = writers
		if w.Done() || !time.Now().Before(deadline) {
			break
		}
		time.Sleep(writersPollInterval)
	}
	return nil
}

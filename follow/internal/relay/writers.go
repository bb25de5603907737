package relay

import (
	"context"
	"slices"
	"time"

	"github.com/corral/corral/follow/internal/source"
)

const writersPoll = 5 * time.Millisecond

// A WriterWait is the wait for the transactions that were writing a table at the first Look. Their
// changes may go unseen, so a cache is cleared only once they have ended: a load before that could
// miss one of their commits. A leader keeps one for each of its own rules, and one for each table
// that it relays.
type WriterWait struct {
	begun   bool
	writers []string
}

// Begun reports whether there has been a Look.
func (w *WriterWait) Begun() bool { return w.begun }

// Over reports whether all of the transactions have ended.
func (w *WriterWait) Over() bool { return w.begun && len(w.writers) == 0 }

// Look asks which of the transactions are left. The first Look goes on asking for up to patience,
// since most transactions are short.
func (w *WriterWait) Look(ctx context.Context, term source.Term, table int, patience time.Duration) error {
	if w.begun {
		patience = 0
	}
	deadline := time.Now().Add(patience)
	for !w.Over() {
		writers, err := term.Writers(ctx, table)
		if err != nil {
			return err
		}
		if w.begun {
			writers = slices.DeleteFunc(writers, func(name string) bool { return !slices.Contains(w.writers, name) })
		}
		w.begun = true
		w.writers = writers
		if w.Over() || !time.Now().Before(deadline) {
			break
		}
		time.Sleep(writersPoll)
	}
	return nil
}

package postgres

import (
	"errors"
	"strings"
	"sync"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
)

// A permanent slot that cannot get past a point in the WAL would fill the disk, so it is replaced.
// That clears the caches, so its stream may first fail this often from one position.
const (
	// mostServerFaults is for the errors and crashes of the server, which are likely to recur.
	mostServerFaults = 3
	// mostFailures also counts lost connections, which seldom have to do with the slot.
	mostFailures = 20
)

// A failureCount counts the terms in a row that began at one position, and failed before they
// caught up.
type failureCount struct {
	mu           sync.Mutex
	start        pglogrepl.LSN
	lastCrash    string // This is the session's, as of the last failure.
	failures     int
	serverFaults int
	last         error
}

func (f *failureCount) add(start pglogrepl.LSN, lastCrash string, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if start != f.start || f.failures == 0 {
		f.start = start
		f.lastCrash = lastCrash
		f.failures = 0
		f.serverFaults = 0
	}
	f.failures++
	switch {
	case hasCode(err, undefinedObject): // A change is from a time when the publication was missing.
		f.serverFaults = mostServerFaults
	case isServerFault(err):
		f.serverFaults++
	case lastCrash != f.lastCrash: // The term before may have run the server out of memory.
		f.serverFaults++
	}
	f.lastCrash = lastCrash
	f.last = err
}

// reset is for a term that has caught up, which shows that the slot is sound.
func (f *failureCount) reset() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.failures = 0
	f.serverFaults = 0
}

// stuckAt returns the last failure if it is no use to begin at start again, and otherwise nil.
func (f *failureCount) stuckAt(start pglogrepl.LSN) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if start != f.start || f.serverFaults < mostServerFaults && f.failures < mostFailures {
		return nil
	}
	return f.last
}

// isServerFault reports whether the server sent err for another reason than a broken connection
// (SQLSTATE class 08), or a shutdown or a cancellation (class 57).
func isServerFault(err error) bool {
	sent, ok := errors.AsType[*pgconn.PgError](err)
	return ok && !strings.HasPrefix(sent.Code, "08") && !strings.HasPrefix(sent.Code, "57")
}

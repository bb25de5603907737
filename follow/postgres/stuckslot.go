package postgres

import (
	"errors"
	"strings"
	"sync"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
)

// A permanent slot that cannot get past a point in the WAL would fill the disk, so it is replaced.
// Replacing it clears the caches, so the stream is first retried from the same position, up to
// these limits.
const (
	// maxServerFaults limits the server's errors and crashes, which are likely to recur.
	maxServerFaults = 3
	// maxFailures limits all failures, including lost connections, which the slot seldom causes.
	maxFailures = 20
)

// A failureCount counts the consecutive terms that began at one position and failed before they
// caught up. It is safe for concurrent use.
type failureCount struct {
	mu           sync.Mutex
	start        pglogrepl.LSN
	lastCrash    string // lastCrash is serverInfo.LastCrash as of the last failure.
	failures     int
	serverFaults int
	last         error
}

// add counts a term that began at start and failed with err.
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
	case hasCode(err, undefinedObject): // The WAL has a change from when the publication was missing.
		f.serverFaults = maxServerFaults
	case isServerFault(err):
		f.serverFaults++
	case lastCrash != f.lastCrash: // The previous term may have run the server out of memory.
		f.serverFaults++
	}
	f.lastCrash = lastCrash
	f.last = err
}

// reset forgets the failures, after a term has shown that the slot works by catching up.
func (f *failureCount) reset() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.failures = 0
	f.serverFaults = 0
}

// stuckAt returns the last failure if the terms that began at start have reached a limit, or nil.
func (f *failureCount) stuckAt(start pglogrepl.LSN) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	atLimit := f.serverFaults >= maxServerFaults || f.failures >= maxFailures
	if start == f.start && atLimit {
		return f.last
	}
	return nil
}

// isServerFault reports whether err is an error from the server, other than a broken connection
// (SQLSTATE class 08) or a shutdown or cancellation (class 57).
func isServerFault(err error) bool {
	sent, ok := errors.AsType[*pgconn.PgError](err)
	return ok && !strings.HasPrefix(sent.Code, "08") && !strings.HasPrefix(sent.Code, "57")
}

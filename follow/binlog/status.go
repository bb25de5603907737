package binlog

import (
	"context"
	"sync"
	"time"
)

// MariaDB keeps the snapshot position that SHOW STATUS reports in variables that all sessions
// share. If two sessions run that statement within microseconds, one can get the other's position.
// A backup with mariadb-dump takes its position in that way, so the statement is run sparingly.
const (
	statusInterval = 10 * time.Millisecond
	// statusBurst is how many statements may run without waiting after a pause, so that a lone
	// commit is not delayed.
	statusBurst = 8
)

// A pacer limits the rate of SHOW STATUS. The zero value is ready, and safe for concurrent use.
type pacer struct {
	mu   sync.Mutex
	next time.Time // next is when the next statement may run. It is in the past after a pause.
}

// reserve returns how long after now a statement must wait.
func (p *pacer) reserve(now time.Time) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if earliest := now.Add(-(statusBurst - 1) * statusInterval); p.next.Before(earliest) {
		p.next = earliest
	}
	wait := p.next.Sub(now)
	p.next = p.next.Add(statusInterval)
	return max(wait, 0)
}

// showStatus returns the status variables whose names are like pattern.
func (c *controlConn) showStatus(ctx context.Context, pattern string) (map[string]string, error) {
	if err := sleep(ctx, c.statusPacer.reserve(time.Now())); err != nil {
		return nil, err
	}
	return c.show(ctx, "SHOW STATUS LIKE '"+pattern+"'")
}

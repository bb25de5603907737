package main

import (
	"context"
	"log/slog"
	"time"

	"github.com/corral/corral/lock"
)

// reportEvery writes a report at each multiple of period, until ctx ends. For 24h, that is midnight
// UTC. Every instance runs it.
func (s *shop) reportEvery(ctx context.Context, period time.Duration) {
	for {
		due := time.Now().UTC().Truncate(period).Add(period)
		select {
		case <-time.After(time.Until(due)):
			s.report(ctx, due)
		case <-ctx.Done():
			return
		}
	}
}

// report writes the report that is due, if this instance gets the lock. The lock is held long after
// the job is done, so an instance whose clock is behind does not run the job again.
func (s *shop) report(ctx context.Context, due time.Time) {
	job := s.locks.Simple("shop:report:" + due.Format(time.RFC3339Nano))
	ran, err := job.TryDo(ctx, func(ctx context.Context) error { return s.db.writeReport(ctx, due) }, lock.HoldAtLeast(time.Hour))
	switch {
	case err != nil:
		slog.Error("the report failed", "due", due, "error", err)
	case ran:
		slog.Info("wrote the report", "due", due)
	default:
		slog.Info("another instance has the report", "due", due)
	}
}

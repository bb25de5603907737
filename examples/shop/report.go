package main

import (
	"context"
	"log/slog"
	"time"

	"github.com/corral/corral/lock"
)

// reportEvery writes a report at each multiple of period, which for 24h is
// midnight UTC, until ctx ends. Every copy runs it.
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

// report runs on the one copy that gets the lock. The lock stays taken long after
// the job is done, so a copy whose clock is behind does not run it again.
func (s *shop) report(ctx context.Context, due time.Time) {
	job := s.locks.Simple("shop:report:" + due.Format(time.RFC3339Nano))
	ran, err := job.TryDo(ctx, func(ctx context.Context) error { return s.db.writeReport(ctx, due) }, lock.HoldAtLeast(time.Hour))
	switch {
	case err != nil:
		slog.Error("the report failed", "due", due, "error", err)
	case ran:
		slog.Info("wrote the report", "due", due)
	default:
		slog.Info("another copy has the report", "due", due)
	}
}

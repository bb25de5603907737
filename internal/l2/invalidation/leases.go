package invalidation

import (
	"context"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/redisx"
)

// leaseTime returns the length of this instance's read lease. The instance relies on a lease for
// MaxLag from when it sent the poll. The margin covers clocks that run at slightly different rates.
func (l *Log) leaseTime() time.Duration { return l.MaxLag + l.MaxLag/100 + 2*time.Millisecond }

// mayHoldLease reports whether this instance may hold a read lease, and so may delay writes.
func (l *Log) mayHoldLease() bool {
	return l.Strict && (l.isActive() || monotime.Now() < l.Watermark().Add(l.leaseTime()))
}

// acknowledge reports to waiting writers, by a poll, what this instance has applied.
func (l *Log) acknowledge() {
	if l.mayHoldLease() {
		l.requestPoll()
	}
}

// A leaseHolder is a Strict instance that held a read lease when a record was appended.
type leaseHolder struct {
	name  string
	until monotime.Time // The lease that it held at that moment has ended by this time.
}

// parseLeaseHolders parses {name, ms left, ...} from append.lua, and leaves out this instance.
func (l *Log) parseLeaseHolders(reply any) (holders []leaseHolder) {
	for pairs, _ := reply.([]any); len(pairs) >= 2; pairs = pairs[2:] {
		name, _ := pairs[0].(string)
		millisLeft, _ := pairs[1].(int64)
		if name != l.readerName {
			holders = append(holders, leaseHolder{name, monotime.Now().Add(time.Duration(millisLeft) * time.Millisecond)})
		}
	}
	return holders
}

// HasReaders reports whether AwaitReaders has anybody to wait for.
func (w *Write) HasReaders() bool { return len(w.readers) > 0 }

// AwaitReaders waits until each Strict instance that held a lease at the write has acknowledged the
// record, or that lease has ended. It fails only if ctx ends.
func (w *Write) AwaitReaders(ctx context.Context) error {
	const firstPause, longestPause = 4 * time.Millisecond, 128 * time.Millisecond
	readers := w.readers
	for pause := firstPause; len(readers) > 0; pause = min(2*pause, longestPause) {
		// Listen before the check, so that an acknowledgement during the check is not missed.
		w.log.mu.Lock()
		acked := w.log.acked.Next()
		w.log.mu.Unlock()

		var err error
		readers, err = w.stillBehind(ctx, readers)
		if err != nil || len(readers) == 0 {
			return err
		}
		select {
		case <-acked:
		case <-time.After(min(pause, readers[0].until.Sub(monotime.Now()))):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// stillBehind returns the readers that the write must go on waiting for. If Redis fails, or has
// lost the leases, only the end of its lease releases a reader.
func (w *Write) stillBehind(ctx context.Context, readers []leaseHolder) (behind []leaseHolder, _ error) {
	op := &redisx.Op{Call: &w.log.calls.acks, Args: []any{w.At.Seq, w.leases}}
	for _, reader := range readers {
		op.Args = append(op.Args, reader.name)
	}
	select {
	case <-w.log.Executor.Send(op):
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}

	reply, _ := op.Reply.([]any)
	now := monotime.Now()
	for i, reader := range readers {
		released := i < len(reply) && reply[i] == int64(0)
		if !released && now < reader.until {
			behind = append(behind, reader)
		}
	}
	return behind, nil
}

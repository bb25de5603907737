package safecall

import (
	"context"
	"log/slog"
	"slices"
)

// Logger returns a logger that writes to l, and drops a line if l's handler panics, ends
// its goroutine or blocks. Corral logs from goroutines of its own, where nobody else could recover,
// and while it holds load locks.
func Logger(l *slog.Logger) *slog.Logger { return slog.New(handler{l.Handler, new(Waiter)}) }

// A handler defers every call of the user's handler until Handle, so that one wait covers them
// all. That is cheap enough, since Corral seldom logs.
type handler struct {
	inner  func() slog.Handler
	waiter *Waiter
}

func (handler) Enabled(context.Context, slog.Level) bool { return true }

func (h handler) Handle(ctx context.Context, record slog.Record) error {
	record = record.Clone() // The user's handler may still be running after Handle returns.
	return h.waiter.Call(func() {
		if inner := h.inner(); inner.Enabled(ctx, record.Level) {
			_ = inner.Handle(ctx, record) // slog.Logger ignores that error too.
		}
	})
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	// A handler owns the slice that it is given, so each gets a copy.
	return handler{func() slog.Handler { return h.inner().WithAttrs(slices.Clone(attrs)) }, h.waiter}
}

func (h handler) WithGroup(name string) slog.Handler {
	return handler{func() slog.Handler { return h.inner().WithGroup(name) }, h.waiter}
}

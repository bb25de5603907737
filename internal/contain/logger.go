package contain

import (
	"context"
	"log/slog"
)

// Logger returns a logger that writes to l, and drops a line if l's handler panics or ends its
// goroutine. Corral logs from goroutines of its own, where nobody else could recover.
func Logger(l *slog.Logger) *slog.Logger { return slog.New(handler{l.Handler()}) }

type handler struct{ slog.Handler }

func (h handler) Enabled(ctx context.Context, level slog.Level) bool {
	defer Recover(new(error))
	return h.Handler.Enabled(ctx, level)
}

func (h handler) Handle(ctx context.Context, record slog.Record) error {
	return <-Go(func() { _ = h.Handler.Handle(ctx, record) }) // slog.Logger ignores that error too.
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return handler{h.Handler.WithAttrs(attrs)}
}
func (h handler) WithGroup(name string) slog.Handler { return handler{h.Handler.WithGroup(name)} }

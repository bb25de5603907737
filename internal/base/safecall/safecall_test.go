package safecall_test

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/corral/corral/internal/base/safecall"
)

func TestRunReturnsWhatFnDoes(t *testing.T) {
	for _, want := range []error{nil, io.EOF} {
		got, err := safecall.Run(t.Context(), func(context.Context) (int, error) { return 7, want })
		if got != 7 || !errors.Is(err, want) {
			t.Errorf("got %d, %v; want 7, %v", got, err, want)
		}
	}
}

func TestRunTurnsFaultsIntoErrors(t *testing.T) {
	for want, fault := range map[string]func(){
		"panic: boom":      func() { panic("boom") },
		"safecall_test.go": func() { panic("the stack says where") },
		"nil argument":     func() { panic(nil) },
		"Goexit":           runtime.Goexit,
		"panic: EOF":       func() { panic(io.EOF) }, // It must not match as a returned error would.
	} {
		_, err := safecall.Run(t.Context(), func(context.Context) (int, error) {
			fault()
			return 0, nil
		})
		if err == nil || !strings.Contains(err.Error(), want) || errors.Is(err, io.EOF) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestRunEndsWithTheCauseOfItsContext(t *testing.T) {
	for name, after := range map[string]func(release <-chan struct{}){
		"fn returns ctx's error": func(<-chan struct{}) {},
		"fn hangs, then panics": func(release <-chan struct{}) {
			<-release
			panic("late")
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			release := make(chan struct{})
			defer close(release)
			ctx, cancel := context.WithCancelCause(t.Context())
			got, err := safecall.Run(ctx, func(ctx context.Context) (int, error) {
				cancel(io.EOF)
				after(release)
				return 7, ctx.Err()
			})
			if got != 0 || !errors.Is(err, io.EOF) {
				t.Errorf("%s: got %d, %v", name, got, err)
			}
		})
	}
}

// faultyError calls fault in the method that it names.
type faultyError struct {
	method string
	fault  func()
}

func (e *faultyError) in(method string) bool {
	if e.method == method {
		e.fault()
	}
	return false
}

func (e *faultyError) Is(error) bool { return e.in("Is") }
func (e *faultyError) As(any) bool   { return e.in("As") }

func (e *faultyError) Error() string {
	e.in("Error")
	return "faulty"
}

func (e *faultyError) Unwrap() error {
	e.in("Unwrap")
	return nil
}

func TestRunReplacesAnErrorWithAFaultyMethod(t *testing.T) {
	for want, fault := range map[string]func(){"boom": func() { panic("boom") }, "Goexit": runtime.Goexit} {
		for _, method := range []string{"Error", "Is", "As", "Unwrap"} {
			faulty := errors.Join(io.EOF, &faultyError{method, fault})
			_, err := safecall.Run(t.Context(), func(context.Context) (int, error) { return 0, faulty })
			if errors.Is(err, io.EOF) {
				t.Fatalf("an error with a fault in %s was kept", method)
			}
			if _, isPath := errors.AsType[*fs.PathError](err); isPath || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: got %v, want an error with %q", method, err, want)
			}
		}
	}
}

// faultyHandler calls fault in the method that it names.
type faultyHandler struct{ faults faultyError }

func (h *faultyHandler) Enabled(context.Context, slog.Level) bool { return !h.faults.in("Enabled") }

func (h *faultyHandler) Handle(context.Context, slog.Record) error {
	h.faults.in("Handle")
	return nil
}

func (h *faultyHandler) WithAttrs([]slog.Attr) slog.Handler {
	h.faults.in("WithAttrs")
	return h
}

func (h *faultyHandler) WithGroup(string) slog.Handler {
	h.faults.in("WithGroup")
	return h
}

func TestLoggingOutlivesAFaultyHandler(t *testing.T) {
	for _, method := range []string{"Handle", "Enabled", "WithAttrs", "WithGroup"} {
		synctest.Test(t, func(t *testing.T) {
			for _, fault := range []func(){func() { <-t.Context().Done() }, func() { panic("boom") }, runtime.Goexit} {
				logger := safecall.Logger(slog.New(&faultyHandler{faultyError{method, fault}}))
				logger.With("cache", "users").WithGroup("group").Warn("a line")
			}
		})
	}
}

func TestALineKeepsItsSourceLevelAndAttributes(t *testing.T) {
	var out strings.Builder
	logger := safecall.Logger(slog.New(slog.NewTextHandler(&out, &slog.HandlerOptions{AddSource: true})))
	logger.Debug("hidden")
	logger.With("cache", "users").WithGroup("group").Warn("shown", "n", 1)
	got := out.String()
	if strings.Contains(got, "hidden") || !strings.Contains(got, "safecall_test.go") || !strings.Contains(got, "cache=users group.n=1") {
		t.Errorf("got %q", got)
	}
}

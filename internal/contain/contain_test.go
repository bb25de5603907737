package contain_test

import (
	"context"
	"errors"
	"io"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/corral/corral/internal/contain"
)

func TestRunReturnsWhatFnDoes(t *testing.T) {
	for _, want := range []error{nil, io.EOF} {
		got, err := contain.Run(t.Context(), func(context.Context) (int, error) { return 7, want })
		if got != 7 || !errors.Is(err, want) {
			t.Errorf("got %d, %v; want 7, %v", got, err, want)
		}
	}
}

func TestRunTurnsFaultsIntoErrors(t *testing.T) {
	for want, fault := range map[string]func(){
		"panic: boom":     func() { panic("boom") },
		"contain_test.go": func() { panic("the stack says where") },
		"nil argument":    func() { panic(nil) },
		"Goexit":          runtime.Goexit,
		"panic: EOF":      func() { panic(io.EOF) }, // which must not pass for a returned error
	} {
		_, err := contain.Run(t.Context(), func(context.Context) (int, error) { fault(); return 0, nil })
		if err == nil || !strings.Contains(err.Error(), want) || errors.Is(err, io.EOF) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestRunEndsWithTheCauseOfItsContext(t *testing.T) {
	for name, after := range map[string]func(release <-chan struct{}){
		"fn returns ctx's error": func(<-chan struct{}) {},
		"fn hangs, then panics":  func(release <-chan struct{}) { <-release; panic("late") },
	} {
		synctest.Test(t, func(t *testing.T) {
			release := make(chan struct{})
			defer close(release)
			ctx, cancel := context.WithCancelCause(t.Context())
			got, err := contain.Run(ctx, func(ctx context.Context) (int, error) {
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

package faults

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/corral/corral/internal/redisproc"
	"github.com/corral/corral/internal/redistest"
)

// TestMain lets the test binary stand in for the command, which instances are started as.
func TestMain(m *testing.M) {
	if len(os.Args) < 2 || os.Args[1] != "faults" {
		os.Exit(m.Run())
	}
	if err := Run(context.Background(), os.Args[2:], os.Stdout, os.Stderr); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func needRedis(t *testing.T) {
	t.Helper()
	if _, err := redisproc.Binary(); err != nil {
		redistest.Missing(t, err)
	}
	t.Parallel()
}

func TestShortRunHasNoViolations(t *testing.T) {
	needRedis(t)
	var out strings.Builder
	redistest.Must(t, Run(t.Context(), strings.Fields("-topologies single -faults 12 -ops 10000 -baselines=false"), &out, t.Output()))
	t.Log(out.String())
}

func TestCheckerCatchesTheBaselines(t *testing.T) {
	needRedis(t)
	var out strings.Builder
	redistest.Must(t, catchBaselines(t.Context(), 1, &out, &lockedWriter{w: t.Output()}))
	redistest.Equal(t, "baselines with stale reads", strings.Count(out.String(), "stale read: VIOLATION"), len(baselines))
}

func TestBadArgumentsAreNamed(t *testing.T) {
	for args, want := range map[string]string{
		"-topologies single,ring": `"ring"`,
		"-ops -1":                 "-ops",
		"-ops 1000000000":         "-ops",
		"-faults -1":              "-faults",
		"cluster":                 `"cluster"`,
	} {
		if err := Run(t.Context(), strings.Fields(args), io.Discard, io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got error %v, want one with %s", args, err, want)
		}
	}
}

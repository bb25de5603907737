package main

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/bench/internal/report"
	"github.com/corral/corral/internal/testenv/redistest"
)

const (
	mainVariable = "CORRAL_BENCH_TEST_MAIN"
	runTimeout   = 2 * time.Minute
)

// TestMain lets the test binary act as the command.
func TestMain(m *testing.M) {
	if os.Getenv(mainVariable) != "" {
		main()
	}
	redistest.Main(m)
}

// command returns the benchmark command with the arguments in line, followed by more.
func command(t *testing.T, line string, more ...string) *exec.Cmd {
	t.Helper()
	self, err := os.Executable()
	redistest.Must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), runTimeout)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, self, append(strings.Fields(line), more...)...)
	cmd.Env = append(os.Environ(), mainVariable+"=1", "GORACE=atexit_sleep_ms=0")
	return cmd
}

type result struct {
	code           int
	stdout, stderr string
}

func finish(t *testing.T, cmd *exec.Cmd) result {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd.Stdout = &stdout
	cmd.Stderr = &stderr
	redistest.Must(t, cmd.Start())
	_ = cmd.Wait() // The caller checks the exit code.

	// A race in an instance does not change the command's exit code.
	if strings.Contains(stderr.String(), "DATA RACE") {
		t.Fatal(stderr.String())
	}
	return result{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

// figures are a run's report and its one table.
type figures struct {
	*report.Table
	report report.Report
	result
}

// measured runs cmd, in which every read must succeed. Corral gets a long timeout, or it would
// treat a busy machine as an outage and load more than once.
func measured(t *testing.T, cmd *exec.Cmd) figures {
	t.Helper()
	cmd.Args = append(cmd.Args, "-json", "-redis-timeout=1m")
	f := figures{result: finish(t, cmd)}
	if f.code != 0 {
		t.Fatalf("exit code %d: %s", f.code, f.stderr)
	}
	redistest.Must(t, json.Unmarshal([]byte(f.stdout), &f.report))
	redistest.Equal(t, "tables", len(f.report.Tables), 1)
	f.Table = f.report.Tables[0]
	for _, row := range f.Rows {
		if f.Value(row.Name, "errors") != 0 {
			t.Fatalf("%s had errors: %s", row.Name, f.stderr)
		}
	}
	return f
}

func (f figures) exactly(t *testing.T, row, column string, want float64) {
	t.Helper()
	f.between(t, row, column, want, want)
}

func (f figures) between(t *testing.T, row, column string, least, most float64) {
	t.Helper()
	if got := f.Value(row, column); got >= least && got <= most { // A missing figure is NaN, and fails.
		return
	}
	t.Errorf("%s, %s: got %v, want from %v to %v\n%s", row, column, f.Value(row, column), least, most, f.stderr)
}

func contains(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("%q is missing from:\n%s", want, text)
		}
	}
}

func lacks(t *testing.T, text, secret string) {
	t.Helper()
	if strings.Contains(text, secret) {
		t.Errorf("%q is shown in:\n%s", secret, text)
	}
}

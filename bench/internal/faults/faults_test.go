package faults

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9/logging"

	"github.com/corral/corral/bench/internal/report"
	"github.com/corral/corral/internal/testenv/mysqlproc"
	"github.com/corral/corral/internal/testenv/pgproc"
	"github.com/corral/corral/internal/testenv/pgtest"
	"github.com/corral/corral/internal/testenv/redisproc"
	"github.com/corral/corral/internal/testenv/redistest"
)

// TestMain lets the test binary act as an instance, since Run starts instances by running the
// current program again.
func TestMain(m *testing.M) {
	logging.Disable()
	if len(os.Args) < 2 || os.Args[1] != "faults" {
		os.Exit(m.Run())
	}
	if err := Run(context.Background(), os.Args[2:], os.Stdout, os.Stderr); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// run returns the tables of a run that must succeed.
func run(t *testing.T, args string) (rounds, findings, last *report.Table) {
	t.Helper()
	if _, err := redisproc.Binary(); err != nil {
		redistest.Missing(t, err)
	}
	t.Parallel()
	var out bytes.Buffer
	redistest.Must(t, Run(t.Context(), strings.Fields("-json "+args), &out, t.Output()))
	var r report.Report
	redistest.Must(t, json.Unmarshal(out.Bytes(), &r))
	if len(r.Tables) < 2 {
		t.Fatalf("too few tables in %s", &out)
	}
	return r.Tables[0], r.Tables[1], r.Tables[len(r.Tables)-1]
}

// A run of twelve faults has one of each kind that applies to a single server.
func TestShortRunHasNoViolations(t *testing.T) {
	rounds, _, _ := run(t, "-only single -faults 12 -ops 10000")
	redistest.Equal(t, "violations", rounds.Value("Corral, single", "violations"), 0)
	for _, column := range []string{"ops", "loads", "holds", "faults"} {
		if n := rounds.Value("Corral, single", column); !(n > 0) {
			t.Errorf("the run had %v %s", n, column)
		}
	}
}

// The test uses the faults that a followed round starts with, except the blocked pool, which
// replication does not use. With this seed, the stall, the cut and the leader's absence are long,
// and most other faults are short.
func TestShortReplicationRunHasNoViolations(t *testing.T) {
	_, err := pgproc.BinDir()
	pgtest.Must(t, err)
	const kinds = "Redis-restarted-empty,Redis-rolled-back,leader-killed,leader-frozen,stream-stalled,stream-cut," +
		"database-crashed,both-servers-crashed,switch-over"
	rounds, _, effects := run(t, "-only replication -faults 9 -ops 0 -seed 310 -kinds "+kinds)
	redistest.Equal(t, "violations", rounds.Value("Corral, replication", "violations"), 0)
	redistest.Equal(t, "kinds of fault", len(effects.Rows), 9)
	redistest.Equal(t, "rows changed in the stall", effects.Value("stream stalled", "writes") < 100, true)
	redistest.Equal(t, "rows changed after the switch-over", effects.Value("switch-over", "writes") < 100, true)
}

// The test uses the two faults that affect the connections which an outbox shares with its service.
func TestShortOutboxRunHasNoViolations(t *testing.T) {
	_, err := pgproc.BinDir()
	pgtest.Must(t, err)
	rounds, _, effects := run(t, "-only outbox -faults 2 -ops 0 -kinds switch-over,pool-blocked")
	redistest.Equal(t, "violations", rounds.Value("Corral, outbox", "violations"), 0)
	redistest.Equal(t, "kinds of fault", len(effects.Rows), 2)
	redistest.Equal(t, "hits came back", effects.Value("pool blocked", "hits") > 0, true)
}

// The test uses the two faults after which a follower cannot resume from its place in the log.
func TestShortBinaryLogRunHasNoViolations(t *testing.T) {
	if err := mysqlproc.Installed(); err != nil {
		redistest.Missing(t, err)
	}
	rounds, _, effects := run(t, "-only binlog -faults 2 -ops 0 -kinds switch-over,log-purged")
	redistest.Equal(t, "violations", rounds.Value("Corral, binlog", "violations"), 0)
	redistest.Equal(t, "kinds of fault", len(effects.Rows), 2)
	redistest.Equal(t, "rows changed in the purge", effects.Value("log purged", "writes") < 100, true)
	redistest.Equal(t, "rows changed after the switch-over", effects.Value("switch-over", "writes") < 100, true)
}

func TestCheckerCatchesTheBaselines(t *testing.T) {
	_, findings, _ := run(t, "-only baselines")
	for _, name := range baselines {
		if n := findings.Value("stale read: VIOLATION", string(name)); !(n > 0) {
			t.Errorf("%s had %v stale reads", name, n)
		}
	}
}

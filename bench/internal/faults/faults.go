package faults

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/corral/corral/bench/internal/cli"
	"github.com/corral/corral/bench/internal/strategy"
	"github.com/corral/corral/internal/testenv/history"
	"github.com/corral/corral/internal/testenv/mysqlproc"
	"github.com/corral/corral/internal/testenv/pgproc"
)

var topologyNames = []string{"single", "sentinel", "cluster", byReplication, byOutbox, byBinaryLog}

// Run runs the faults command. It fails if Corral has a violation, or if a baseline has none.
//
// Run starts each instance by running this program again with the single argument "faults", so the
// program must call Run for that argument.
func Run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	if config, ok := os.LookupEnv(instanceVariable); ok {
		return serve(config, stdout)
	}
	return cli.Execute(ctx, "faults", args, stdout, stderr, setup)
}

func setup(f *cli.Flags) cli.Run {
	seed := f.Uint64("seed", 1, "picks the faults, their targets and the calls")
	ops := f.Count("ops", 3_400_000, 0, maxEvents/4, "operations on each topology, at least")
	faults := f.Count("faults", 67, 0, maxFaults, "faults on each topology, at least; 0: none")
	picked := f.Only(append([]string{"baselines", "followed"}, topologyNames...))
	kinds := kindsFlag(f)

	return func(ctx context.Context, s *cli.Session) error {
		var results []*roundResult
		defer func() { s.Report.Add(tables(results)...) }()
		for _, name := range baselines {
			if !picked("baselines") {
				break
			}
			s.Progress("baseline: %s", name)
			v, err := catchBaseline(ctx, name, *seed)
			if err != nil {
				return err
			}
			results = append(results, v)
		}
		violations := 0
		for i, topology := range topologyNames {
			pickedAsFollowed := isFollowed(topology) && picked("followed")
			if !picked(topology) && !pickedAsFollowed {
				continue
			}
			s.Progress("Corral: %s", topology)
			v, err := play(ctx, plan{
				subject:  strategy.Corral,
				topology: topology,
				seed:     *seed + uint64(i)<<32,
				kinds:    *kinds,
				faults:   *faults,
				ops:      int64(*ops),
			})
			if errors.Is(err, pgproc.ErrNoServer) || errors.Is(err, mysqlproc.ErrNoServer) {
				s.Progress("skipped: %v", err)
				continue
			} else if err != nil {
				return err
			}
			for _, example := range v.Examples {
				s.Progress("%s", v.log.Describe(example))
			}
			results = append(results, v)
			violations += v.Violations()
		}
		if violations > 0 {
			return fmt.Errorf("%d violations with seed %d", violations, *seed)
		}
		return nil
	}
}

// kindsFlag declares -kinds, whose value is empty if every kind of fault is wanted.
func kindsFlag(f *cli.Flags) *[]string {
	var names []string
	for _, fault := range allFaults {
		names = append(names, fault.flagName())
	}
	all := strings.Join(names, ", ")
	list := f.String("kinds", "", "comma-separated `faults` to use, of: "+all)
	kinds := new([]string)
	f.Check(func() error {
		for _, name := range strings.FieldsFunc(*list, func(r rune) bool { return r == ',' || r == ' ' }) {
			if !slices.Contains(names, name) {
				return fmt.Errorf("-kinds has %q, which is none of: %s", name, all)
			}
			*kinds = append(*kinds, name)
		}
		return nil
	})
	return kinds
}

// catchBaseline runs a baseline, with no faults, until the checker sees it serve a stale value. A
// stale value needs a race, which a short round may not have, so each round is twice as long as the
// last.
func catchBaseline(ctx context.Context, baseline strategy.Name, seed uint64) (*roundResult, error) {
	for lasts := 3 * maxLag; lasts < time.Minute; lasts *= 2 {
		v, err := play(ctx, plan{subject: baseline, topology: "single", seed: seed, atLeast: lasts})
		if err != nil || v.Findings[history.Finding{Anomaly: history.StaleRead}] > 0 {
			return v, err
		}
	}
	return nil, fmt.Errorf("the checker did not catch the baseline %q", baseline)
}

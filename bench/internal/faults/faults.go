// Package faults is the fault run. Instance processes read, write and lock against
// a versioned source of truth while it breaks them, their links and their Redis.
// A checker then holds the recorded history to the library's promises.
package faults

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/corral/corral/bench/internal/strategy"
)

// Run is the faults command. It fails on a violation, and if the checker misses a baseline.
//
// The instances are this program again, with the one argument "faults", which must lead here.
func Run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	if config, ok := os.LookupEnv(instanceVariable); ok {
		return serve(config, stdout, stderr)
	}
	plans, withBaselines, err := parse(args, stderr)
	if errors.Is(err, flag.ErrHelp) {
		return nil
	} else if err != nil {
		return err
	}
	quietRedis()
	stderr = &lockedWriter{w: stderr}
	if withBaselines {
		if err := catchBaselines(ctx, plans[0].seed, stdout, stderr); err != nil {
			return err
		}
	}

	total := newVerdict()
	for _, p := range plans {
		v, err := play(ctx, p, stderr)
		if err != nil {
			return err
		}
		v.print(stdout, "Corral on "+p.topology)
		for _, example := range v.examples {
			fmt.Fprintln(stdout, example)
		}
		total.add(v)
	}
	total.print(stdout, "Corral in all")
	total.printEffects(stdout)
	if n := total.violations(); n > 0 {
		return fmt.Errorf("%d violations with seed %d", n, plans[0].seed)
	}
	return nil
}

// quietRedis stops go-redis from logging each failed dial.
var quietRedis = sync.OnceFunc(logging.Disable)

func parse(args []string, stderr io.Writer) (plans []plan, withBaselines bool, err error) {
	flags := flag.NewFlagSet("faults", flag.ContinueOnError)
	flags.SetOutput(stderr)
	seed := flags.Uint64("seed", 1, "picks the faults, their targets and the calls")
	ops := flags.Int64("ops", 10_000_000, "operations at least, shared among the topologies")
	faults := flags.Int("faults", 200, "faults at least, shared among the topologies; 0: none")
	list := flags.String("topologies", "single,sentinel,cluster", "where to run, in turn")
	flags.BoolVar(&withBaselines, "baselines", true, "first show that the checker catches cache-aside and a polled lock")
	if err := flags.Parse(args); err != nil {
		return nil, false, err
	}
	names := strings.Split(*list, ",")
	n := len(names)
	switch most := int64(n) * maxEvents / 4; {
	case flags.NArg() > 0:
		return nil, false, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case *ops < 0 || *ops > most:
		return nil, false, fmt.Errorf("-ops is %d, and must be from 0 to %d", *ops, most)
	case *faults < 0 || *faults > n*maxFaults:
		return nil, false, fmt.Errorf("-faults is %d, and must be from 0 to %d", *faults, n*maxFaults)
	}
	for i, name := range names {
		if topologies[name] == nil {
			return nil, false, fmt.Errorf("unknown topology %q: there are single, sentinel and cluster", name)
		}
		plans = append(plans, plan{
			subject: strategy.Corral, topology: name, seed: *seed + uint64(i), faults: (*faults + n - 1) / n, ops: (*ops + int64(n) - 1) / int64(n),
		})
	}
	return plans, withBaselines, nil
}

// catchBaselines runs each baseline, with no faults, until the checker has seen it
// serve a stale value. That takes a race, so a short round may not be enough.
func catchBaselines(ctx context.Context, seed uint64, stdout, stderr io.Writer) error {
	for _, name := range baselines {
		total := newVerdict()
		for lasts := 3 * maxLag; total.findings[finding{staleRead, unexcused}] == 0; lasts *= 2 {
			if lasts > time.Minute {
				return fmt.Errorf("the checker did not catch the baseline %q", name)
			}
			v, err := play(ctx, plan{subject: name, topology: "single", seed: seed, atLeast: lasts}, stderr)
			if err != nil {
				return err
			}
			total.add(v)
		}
		total.print(stdout, "baseline "+string(name))
	}
	return nil
}

// A lockedWriter lets the instances share one stream.
type lockedWriter struct {
	mu sync.Mutex
	w  io.Writer
}

func (l *lockedWriter) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.w.Write(p)
}

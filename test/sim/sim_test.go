package sim

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"runtime/debug"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/corral/corral/internal/testenv/redistest"
)

var (
	firstSeed = flag.Uint64("sim.seed", 0, "run this seed alone; with -sim.for, start at it")
	runFor    = flag.Duration("sim.for", 0, "run one seed after another for this long")
)

const (
	defaultSeeds = 6
	raceSeeds    = 2 // The race detector makes miniredis's Lua many times slower.
)

func TestMain(m *testing.M) {
	logging.Disable()
	// miniredis creates a Lua interpreter for each script, which makes much short-lived garbage.
	debug.SetGCPercent(1000)
	os.Exit(m.Run())
}

func TestSimulation(t *testing.T) {
	seeds := defaultSeeds
	if *firstSeed != 0 {
		seeds = 1
	} else if redistest.UnderRaceDetector() {
		seeds = raceSeeds
	}
	total, began := make(tally), time.Now()
	for n := 0; *runFor == 0 && n < seeds || time.Since(began) < *runFor; n++ {
		seed := max(*firstSeed, 1) + uint64(n)
		passed := t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := play(seed)
				verdict := w.check()
				total.add(w, verdict)
				if verdict.Violations() > 0 {
					t.Error(w.report(verdict))
				}
				w.end()
			})
		})
		if !passed && *runFor == 0 {
			return
		}
	}

	minutes := time.Since(began).Minutes()
	t.Logf("%.0f operations and %.0f faults per minute", float64(total["operations"])/minutes, float64(total["faults"])/minutes)
	for _, name := range slices.Sorted(maps.Keys(total)) {
		t.Logf("%9d %s", total[name], name)
	}
	// A rule passes trivially if the run has no case that it applies to.
	if total["seeds"] >= defaultSeeds {
		required := []string{
			"failed loads", "failed writes", "refreshes", "stale answers", "cancelled reads", "shed reads", "plain reads",
			"late writes", "writers that died after their commit", "builds of pages",
		}
		for _, name := range required {
			if total[name] == 0 {
				t.Errorf("the run had no %s", name)
			}
		}
	}
}

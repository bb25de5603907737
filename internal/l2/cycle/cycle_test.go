package cycle

import (
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/corral/corral/internal/redisx"
	"github.com/corral/corral/internal/redisx/watchdog"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

func TestMain(m *testing.M) { Main(m) }

// A waitFunc records that the loader of a key waits for other keys. It returns the cycle that this
// closes, as text. The loader of the key "batch" loads a second key too.
type waitFunc func(key string, wants ...string) (cycle string, done func())

const noCycle = "<nil>"

func localWaits(*testing.T) waitFunc {
	nodes := make(map[string]*Node)
	node := func(key string) *Node {
		if nodes[key] == nil {
			nodes[key] = new(Node)
		}
		return nodes[key]
	}
	return func(key string, wants ...string) (string, func()) {
		node(key).CompareAndSwap(nil, &Loader{Batch: key == "batch"})
		var dependencies []Dependency
		for _, want := range wants {
			dependencies = append(dependencies, Dependency{want, node(want)})
		}
		found, done := node(key).Load().Wait(dependencies)
		return fmt.Sprint(found), done
	}
}

// fleetWaits makes each wait from an instance of its own.
func fleetWaits(t *testing.T) waitFunc {
	r := Real(t)
	return func(key string, wants ...string) (string, func()) {
		loading := []string{key}
		if key == "batch" {
			loading = append(loading, "another")
		}
		found, done, err := newInstance(t, r, time.Minute).Wait(loading, wants)
		Must(t, err)
		return fmt.Sprint(found), done
	}
}

type instance struct {
	*FleetDetector
	watchdog *watchdog.Watchdog
	net      *faultnet.Net
}

func newInstance(t *testing.T, r *Redis, lease time.Duration) instance {
	rdb, net := r.FaultyClient(t)
	executor, err := redisx.New(rdb, redisx.Options{Timeout: time.Minute, Logger: slog.New(slog.DiscardHandler)})
	Must(t, err)
	t.Cleanup(executor.Close)
	w := watchdog.New(executor)
	t.Cleanup(w.Close)
	return instance{NewFleetDetector(executor, w, "test", lease), w, net}
}

func locallyAndInAFleet(t *testing.T, test func(*testing.T, waitFunc)) {
	t.Run("local", func(t *testing.T) { test(t, localWaits(t)) })
	t.Run("fleet", func(t *testing.T) { test(t, fleetWaits(t)) })
}

func TestTheLastWaitClosesTheCycle(t *testing.T) {
	// Each wait lists a key, and then the keys that its loader wants.
	for name, c := range map[string]struct {
		waits [][]string
		want  string
	}{
		"one key":            {[][]string{{"a", "a"}}, "&{[a a] false}"},
		"three keys":         {[][]string{{"a", "b"}, {"b", "x", "c"}, {"c", "a"}}, "&{[c a b c] false}"},
		"a diamond":          {[][]string{{"b", "d"}, {"c", "d"}, {"a", "b", "c"}}, noCycle},
		"two waits of a key": {[][]string{{"a", "b"}, {"a", "x"}, {"b", "a"}}, "&{[b a b] false}"},
		"through a batch":    {[][]string{{"batch", "b"}, {"b", "c"}, {"c", "batch"}}, "&{[c batch b c] true}"},
		"closed by a batch":  {[][]string{{"a", "batch"}, {"batch", "a"}}, "&{[batch a batch] true}"},
		"beside a batch":     {[][]string{{"batch", "x"}, {"a", "batch", "b"}, {"b", "a"}}, "&{[b a b] false}"},
		"odd names":          {[][]string{{"a\n;%", `"`}, {`"`, "a\n;%"}}, "&{[\" a\n;% \"] false}"},
	} {
		t.Run(name, func(t *testing.T) {
			locallyAndInAFleet(t, func(t *testing.T, wait waitFunc) {
				found := noCycle
				for _, keys := range c.waits {
					Equal(t, "the cycle before the last wait", found, noCycle)
					found, _ = wait(keys[0], keys[1:]...)
				}
				Equal(t, "the cycle", found, c.want)
			})
		})
	}
}

func TestDoneEndsOnlyItsOwnWait(t *testing.T) {
	locallyAndInAFleet(t, func(t *testing.T, wait waitFunc) {
		_, done := wait("a", "b")
		wait("a", "c")
		done()
		found, _ := wait("b", "a")
		Equal(t, "the cycle through the ended wait", found, noCycle)
		found, _ = wait("c", "a")
		Equal(t, "the cycle through the other wait", found, "&{[c a c] false}")
	})
}

func TestASearchEndsAtACycleOfOtherLoaders(t *testing.T) {
	locallyAndInAFleet(t, func(t *testing.T, wait waitFunc) {
		wait("a", "b")
		wait("b", "a")
		found, _ := wait("c", "a")
		Equal(t, "the cycle", found, noCycle)
	})
}

func TestADeadInstancesWaitExpires(t *testing.T) {
	r := Real(t)
	live := newInstance(t, r, time.Minute)
	dead := newInstance(t, r, 50*time.Millisecond)
	_, _, err := live.Wait([]string{"x"}, []string{"y"}) // This wait keeps the Redis keys alive.
	Must(t, err)
	_, _, err = dead.Wait([]string{"a"}, []string{"b"})
	Must(t, err)
	dead.watchdog.Close()

	Eventually(t, "the dead instance's wait closes no cycle", func() bool {
		found, _, err := live.Wait([]string{"b"}, []string{"a"})
		Must(t, err)
		return found == nil
	})
}

func TestAWaitIsRenewedAndLeavesNothingBehind(t *testing.T) {
	r := Real(t)
	in := newInstance(t, r, 3*time.Second)
	renewal := in.net.Capture(faultnet.Script("renew_members"))
	_, done, err := in.Wait([]string{"a", "b"}, []string{"c"})
	Must(t, err)
	Receive(t, renewal.Reached())
	done()
	Equal(t, "keys in Redis", r.Servers[0].Admin.DBSize(t.Context()).Val(), 0)
}

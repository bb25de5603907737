package release

import (
	"strings"
	"testing"

	"github.com/corral/corral/internal/testenv/redistest"
)

// lastRelease is the commit of the last release, which wrote format 2 without a round-trip check.
const lastRelease = "81049aa"

// The subtests share one checkout, so that the last release's packages are compiled once.
func TestThisReleaseAndTheLast(t *testing.T) {
	checkout := checkOut(t, lastRelease)
	programs := releases{old: build(t, checkout), next: build(t, root)}
	t.Run("share a Redis", programs.shareARedis)
	t.Run("derived values", programs.derivedValues)
	t.Run("a mixed fleet settles", programs.mixedFleetSettles)
	t.Run("provisional values", programs.provisionalValues)
	t.Run("provisional values end", programs.provisionalValuesEnd)
	t.Run("tag deletes", programs.tagDeletes)
	t.Run("hand over following", func(t *testing.T) {
		old := buildProgram(t, checkout, followerSource)
		next := buildProgram(t, root, followerSource)
		for _, source := range []string{"replication", "outbox"} {
			t.Run(source, func(t *testing.T) {
				t.Parallel()
				handOverFollowing(t, old, next, source)
			})
		}
	})
}

// releases has the instance program as the last release builds it, and as this one does.
type releases struct{ old, next string }

func (programs releases) shareARedis(t *testing.T) {
	r := redistest.Real(t)
	old := start(t, programs.old, r, "UTC")
	next := start(t, programs.next, r, "UTC")

	shareLocks(t, r, old, next, start(t, programs.next, r, "UTC"))
	for _, pair := range [][2]*instance{{old, next}, {next, old}} {
		const loaded = " loads, by UTC: born Mar 1 +0000, seen Mar 1 +0000, int 300, visits 0 0"
		pair[0].expect("get ada", "1"+loaded)
		pair[1].expect("get ada", "0"+loaded)
		pair[1].expect("delete ada", "<nil>")
	}

	// Values that the last release stored correctly stay hits.
	for kind, value := range map[string]string{"mutex": "&{1 {{} {0 0}}}", "number-in-any": "[1]"} {
		old.expect("value "+kind, "1 loads, "+value)
		next.expect("value "+kind, "0 loads, "+value)
	}

	// Values that the last release's codec changed are misses.
	old.expect("value unexported", "1 loads, {1 0}")
	next.expect("value unexported", "1 loads, {1 1999}")
	old.expect("value struct-in-any", "1 loads, [map[By:Ada]]")
	next.expect("value struct-in-any", "1 loads, [{Ada}]")

	// Values that the last release may have changed, or stored as plain text, are loaded once more.
	// After that, both releases hit.
	for kind, value := range map[string]string{
		"unexported-zero": "{1 0}", "map-in-any": "[map[By:Ada]]", "encrypted": "{a-secret}", "dated": "a-secret",
	} {
		old.expect("value "+kind, "1 loads, "+value)
		next.expect("value "+kind, "1 loads, "+value)
		for _, in := range []*instance{old, next, old} {
			in.expect("value "+kind, "0 loads, "+value)
		}
	}
	stored := r.Servers[0].Admin.Get(t.Context(), "corral:{encrypted:1}").Val()
	redistest.Equal(t, "the plain text is left in Redis", stored == "" || strings.Contains(stored, "a-secret"), false)
}

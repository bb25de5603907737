package follow_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/follow"
	"github.com/corral/corral/follow/internal/source"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// updatedRow returns the new row of an update, whose column a has a value.
func updatedRow(a string, changed ...string) *source.Row {
	row := exactRow(a)
	row.Changed = func() ([]string, error) { return changed, nil }
	return row
}

type stringCache = cache.Cache[string, string]

var taggedByKey = cache.Options[string, string]{Tags: func(key, _ string) []string { return []string{key} }}

func columnA(row follow.Row) []string { return []string{row.Text("a")} }

var rulesOfColumnA = map[string]func(*stringCache) follow.Rule{
	"Keys": func(c *stringCache) follow.Rule { return follow.Keys(c, "t", "a") },
	"Tags": func(c *stringCache) follow.Rule { return follow.Tags(c, "t", columnA) },
	"All":  func(c *stringCache) follow.Rule { return follow.All(c, "t") },
	"KeysFunc": func(c *stringCache) follow.Rule {
		return follow.KeysFunc(c, "t", func(row follow.Row) ([]string, error) { return columnA(row), nil })
	},
}

func TestAnUpdateOfIgnoredColumnsRemovesNothing(t *testing.T) {
	for name, ruleOf := range rulesOfColumnA {
		t.Run(name, func(t *testing.T) {
			c, s := cacheOn(t, nil, taggedByKey), newFakeSource()
			views := ruleOf(c).Ignore("views", "missing")
			_ = views.Ignore("name") // This call must not modify views.
			f := start(t, s, shop, views.Ignore("seen"))
			left := func(before, after *source.Row) bool {
				cacheKeys(t, c, "k")
				s.commitRow(t, before, after)
				return has(t, c, "k")
			}

			_, _ = c.GetOrLoad(t.Context(), "absent", func(context.Context, string) (string, error) { return "", cache.ErrNotFound })
			Equal(t, "left by ignored columns", left(exactRow("k"), updatedRow("k", "seen", "views")), true)
			Equal(t, "left by no change", left(exactRow("k"), updatedRow("k")), true)
			info, err := c.Inspect(t.Context(), "absent")
			Must(t, err)
			Equal(t, "absence is left", info.Absent, true)

			Equal(t, "left by another column too", left(exactRow("k"), updatedRow("k", "views", "name")), false)
			Equal(t, "left by an insert", left(nil, exactRow("k")), false)
			Equal(t, "left by a delete", left(exactRow("k"), nil), false)
			Equal(t, "Status", f.Status().Err, nil)
		})
	}
}

func TestAnIgnoredColumnThatMovesARowStillRemovesIt(t *testing.T) {
	for _, name := range []string{"KeysFunc", "Tags"} {
		c, s := cacheOn(t, nil, taggedByKey), newFakeSource()
		start(t, s, shop, rulesOfColumnA[name](c).Ignore("a"))
		cacheKeys(t, c, "from", "to", "other")
		s.commitRow(t, exactRow("from"), updatedRow("to", "a"))
		Equal(t, "left by "+name, keysLeft(t, c, "from", "to", "other"), "[other]")
	}
}

func TestARuleThatCannotTellWhatChangedRemovesAsUsual(t *testing.T) {
	const fix = "ALTER TABLE t REPLICA IDENTITY FULL"
	for reason, changed := range map[string]func() ([]string, error){
		"does not say": nil,
		fix:            func() ([]string, error) { return nil, source.NewSetupError(fix, "old rows are not logged") },
	} {
		t.Run(reason, func(t *testing.T) {
			log, opts := new(LogBuffer), clientOptions(t)
			opts.Logger = log.Logger()
			client, err := cache.NewClient(Start(t).Client(t), opts)
			Must(t, err)
			t.Cleanup(func() { _ = client.Close() })
			c := cacheOf(t, client, cache.Options[string, string]{})
			s := newFakeSource()
			f := start(t, s, shop, follow.Keys(c, "t", "a").Ignore("views"))

			after := exactRow("k")
			after.Changed = changed
			for range 2 {
				cacheKeys(t, c, "k", "other")
				s.commitRow(t, exactRow("k"), after)
				Equal(t, "left", keysLeft(t, c, "k", "other"), "[other]")
			}
			Equal(t, "times logged", log.Count(reason), 1)
			Equal(t, "Status", f.Status().Err, nil)
		})
	}
}

func TestStartRefusesToIgnoreAKeysColumn(t *testing.T) {
	c := cacheOn(t, nil, taggedByKey)
	_, err := follow.Start(newFakeSource(), shop, follow.Keys(c, "t", "a").Ignore("a").Ignore("views"))
	Equal(t, fmt.Sprint(err, " names it"), strings.Contains(fmt.Sprint(err), `cannot ignore column "a"`), true)
}

func TestTheIgnoredColumnsArePartOfARulesID(t *testing.T) {
	t.Parallel()
	r := Real(t)
	admin := r.Client(t)
	logKey := clientOptions(t).Prefix + ":{c}:ledger"
	rule := follow.Keys(cacheOn(t, r, taggedByKey), "t", "a")
	idsAfter := func(rule follow.Rule) int {
		s := newFakeSource()
		f := start(t, s, shop, rule)
		for synced := Go(func() error { return f.Sync(t.Context()) }); ; {
			select {
			case s.tableStates <- source.TableState{}:
			case err := <-synced:
				Must(t, err)
				Must(t, f.Close())
				return len(strings.Fields(admin.HGet(t.Context(), logKey, "rules").Val()))
			}
		}
	}
	Equal(t, "ids with a plain rule", idsAfter(rule), 1)
	Equal(t, "with one that ignores nothing", idsAfter(rule.Ignore()), 1)
	Equal(t, "with one that ignores two columns", idsAfter(rule.Ignore("x", "y")), 2)
	Equal(t, "with the same in another order", idsAfter(rule.Ignore("y").Ignore("x", "y")), 2)
	Equal(t, "with one of them", idsAfter(rule.Ignore("x")), 3)
}

package follow_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/follow"
	"github.com/corral/corral/follow/internal/source"
	"github.com/corral/corral/internal/l2/election"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// A brokenTables is a source in which every table has a fault.
type brokenTables struct {
	*fakeSource
	source.Term
	plan    source.Plan
	faultOf func(table string) error
}

func (b *brokenTables) Open(plan source.Plan) (source.Database, error) {
	b.plan = plan
	return b, nil
}

func (b *brokenTables) Lead(ctx context.Context, sink source.Sink) (_ source.Term, err error) {
	b.Term, err = b.fakeSource.Lead(ctx, sink)
	return b, err
}

func (b *brokenTables) Barrier(context.Context) (source.BarrierResult, error) {
	result := source.BarrierResult{Position: "here"}
	for _, table := range b.plan.Tables {
		result.Tables = append(result.Tables, source.TableState{Err: b.faultOf(table.Name)})
	}
	return result, nil
}

// The leader sends its report in each heartbeat, and each standby reads it as often.
func TestReportOfManyRulesStaysSmall(t *testing.T) {
	t.Parallel()
	const tables = 200
	sql := strings.Repeat("SELECT 1; ", 1000) + "COMMIT;"
	for name, c := range map[string]struct {
		faultOf  func(table string) error
		standby  string // This is how the error of a standby with only the last rule ends.
		problems int
	}{
		"one fault": {func(string) error { return source.NewSetupError(sql, "nothing is set up") }, sql, 1},
		"a fault each": {func(table string) error { return source.NewSetupError(sql, "%s is not set up", table) },
			"t199 is not set up", tables},
	} {
		t.Run(name, func(t *testing.T) {
			r := Real(t)
			join := func(firstTable int) error {
				cached, _ := faultyCache(t, r, time.Hour)
				var rules []follow.Rule
				for i := firstTable; i < tables; i++ {
					rules = append(rules, follow.All(cached, fmt.Sprint("t", i)))
				}
				f, err := follow.Start(&brokenTables{fakeSource: newFakeSource(), faultOf: c.faultOf}, shop, rules...)
				Must(t, err)
				t.Cleanup(func() { _ = f.Close() })
				return Receive(t, Go(func() error { return f.Sync(t.Context()) }))
			}
			endsWith := func(err error, text string) bool { return strings.HasSuffix(fmt.Sprint(err), text) }
			Equal(t, "the leader has the SQL", endsWith(join(0), sql), true)
			Equal(t, "a standby with its rules has the SQL", endsWith(join(0), sql), true)
			Equal(t, "a standby with one rule is told why", endsWith(join(tables-1), c.standby), true)

			admin := r.Servers[0].Admin
			size := len(admin.HGet(t.Context(), electionKey(t, r), "report").Val())
			Equal(t, fmt.Sprint("a report of ", size, " bytes is small"), size < 128<<10, true)
			elections, err := election.Observe(t.Context(), admin, "corral")
			Must(t, err)
			Equal(t, "problems that an operator sees", len(elections[0].Report.Problems), c.problems)
		})
	}
}

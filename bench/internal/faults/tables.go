package faults

import (
	"cmp"
	"maps"
	"slices"

	"github.com/corral/corral/bench/internal/report"
)

func tables(results []*roundResult) []*report.Table {
	all := []*report.Table{
		roundsTable(results), findingsTable(results), effectsTable(results, false), effectsTable(results, true),
	}
	return slices.DeleteFunc(all, func(t *report.Table) bool { return len(t.Rows) == 0 })
}

func roundsTable(results []*roundResult) *report.Table {
	t := &report.Table{ID: "rounds", Title: "Rounds", Columns: []report.Column{
		report.Col("ops", "operations"), report.Col("loads", "keys loaded"), report.Col("holds", "lock holds"),
		report.Col("faults", "faults"), report.Col("violations", "violations"),
	}}
	for _, v := range results {
		t.Add(v.name, report.Values{
			"ops": float64(v.ops), "loads": float64(v.Loaded), "holds": float64(v.Held),
			"faults": float64(len(v.log.Injections)), "violations": float64(v.Violations()),
		})
	}
	return t
}

func findingsTable(results []*roundResult) *report.Table {
	t := &report.Table{ID: "findings", Title: "What the checker found", Note: "Each anomaly, with its excuse if it has one."}
	rows := make(map[string]report.Values)
	for _, v := range results {
		t.Columns = append(t.Columns, report.Col(v.name, v.name))
		for f, n := range v.Findings {
			name := string(f.Anomaly) + ": " + string(cmp.Or(f.Excuse, "VIOLATION"))
			if rows[name] == nil {
				rows[name] = make(report.Values)
			}
			rows[name][v.name] = float64(n)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(rows)) {
		t.Add(name, rows[name])
	}
	return t
}

// effectsTable shows what callers saw under each fault, in either the followed rounds or the
// others. They get separate tables, because a write in a followed round is a commit and not a call
// of the cache.
func effectsTable(results []*roundResult, followed bool) *report.Table {
	t := &report.Table{
		ID: "effects", Title: "What callers saw",
		Note: "Calls that began under each fault, on all instances. A write counts once per key.",
		Columns: []report.Column{
			report.Col("times", "times"), report.Col("read", "slowest read (ms)"), report.Col("write", "slowest write (ms)"),
			report.Col("writes", "failed writes (%)"), report.Col("locks", "failed locks"), report.Col("leases", "lost leases"),
		},
	}
	if followed {
		t.ID = "followed-effects"
		t.Title = "What callers saw while following a database, where a write is a commit"
		t.Columns = append(t.Columns, report.Col("hits", "hits back within (ms)"))
	}
	for _, f := range allFaults {
		var all effect
		for _, v := range results {
			if v.followed == followed {
				all.add(v.effectOf(f.name))
			}
		}
		if all.count > 0 {
			values := report.Values{
				"times":  float64(all.count),
				"read":   float64(all.slowestRead.Milliseconds()),
				"write":  float64(all.slowestWrite.Milliseconds()),
				"writes": 100 * float64(all.failedWrites) / float64(all.writes),
				"locks":  float64(all.failedLocks),
				"leases": float64(all.lostLeases),
			}
			if all.slowestRecovery > 0 {
				values["hits"] = float64(all.slowestRecovery.Milliseconds())
			}
			t.Add(f.name, values)
		}
	}
	return t
}

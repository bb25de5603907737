package history

import (
	"maps"
	"testing"
	"time"
)

// MaxLag is 1000, Timeout is 250 and ReplicaLag is 2000. So a value that was loaded too soon after
// a write at 110 must be gone by 110 + 2300 + 250 = 2660. A derived value has 300 more.
func TestCheckerWithReplicaLag(t *testing.T) {
	var (
		deleted   = at(KindWrite, 1, 100, 110, 1, 0)
		late      = at(KindWrite, 1, 100, 110, 1, FlagLate)
		died      = at(KindWrite, 3, 50, 0, 1, FlagTransaction) // Process 3 dies at 110.
		restart   = Log{PrimaryChanges: []PrimaryChange{{Span{90 * ms, 500 * ms}, LossOfAll}}}
		violation = Finding{StaleRead, Unexcused}
		extraLoad = Finding{ExtraLoad, Unexcused}
	)
	oldAt := func(start time.Duration, f Flags) Event { return at(KindRead, 2, start, start+1, 0, f) }
	outageOf := func(process uint16) Event { return at(KindHeartbeat, process, 60, 70, 0, FlagRedisErrors) }

	for name, test := range map[string]struct {
		history []Event
		log     Log
		want    Finding
	}{
		"a derived value lags within MaxLag": {history: []Event{deleted, oldAt(1100, FlagDerived)}},
		"a derived value lags past MaxLag": {
			history: []Event{deleted, oldAt(1200, FlagDerived)}, want: Finding{StaleDerived, Unexcused},
		},
		"a derived value lags under Strict": {
			history: []Event{deleted, oldAt(111, FlagDerived|FlagStrict)}, want: Finding{StaleDerived, Unexcused},
		},
		"a derived value lags on the writer": {
			history: []Event{deleted, at(KindRead, 1, 111, 112, 0, FlagDerived)}, want: Finding{StaleDerived, Unexcused},
		},
		"a derived value waits for its last input": {history: []Event{late, oldAt(2900, FlagDerived)}},
		"a derived value outlasts the reload of its input": {
			history: []Event{late, oldAt(3000, FlagDerived)}, want: Finding{StaleDerived, Unexcused},
		},

		"ReplicaLag does not excuse a prompt source": {history: []Event{deleted, oldAt(1200, 0)}, want: violation},
		"a late source before the reload":            {history: []Event{late, oldAt(2600, FlagStrict)}},
		"a late source after the reload":             {history: []Event{late, oldAt(2700, 0)}, want: violation},
		"another write puts the reload off": {
			history: []Event{late, at(KindWrite, 1, 1000, 1010, 2, FlagLate), oldAt(3500, 0)},
		},
		"writes do not put the reload off for ever": {
			history: []Event{late, at(KindWrite, 1, 2200, 2210, 2, FlagLate), oldAt(2700, 0)}, want: violation,
		},
		"an outage puts the reload off": {history: []Event{late, outageOf(2), oldAt(5400, 0)}},
		"an outage does not cancel the reload": {
			history: []Event{late, outageOf(2), oldAt(5500, 0)}, want: violation,
		},
		"StaleIfError serves past the reload": {
			history: []Event{late, oldAt(2700, FlagStale|FlagFallback)}, want: Finding{StaleRead, markedStale},
		},
		"StaleWhileRevalidate serves past the reload": {history: []Event{late, oldAt(2700, FlagStale)}, want: violation},
		"Redis forgets a late write": {
			history: []Event{late, oldAt(9000, 0)}, log: restart, want: Finding{StaleRead, writeForgotten},
		},

		"a writer dies, before the reload": {history: []Event{died, oldAt(2600, 0)}},
		"a writer dies, after the reload":  {history: []Event{died, oldAt(2700, 0)}, want: violation},
		"a writer dies in an outage": {
			history: []Event{died, outageOf(3), oldAt(9000, 0)}, want: Finding{StaleRead, writerDied},
		},
		"a writer dies with no transaction": {
			history: []Event{at(KindWrite, 3, 50, 0, 1, 0), oldAt(2700, 0)}, want: Finding{StaleRead, writerDied},
		},
		"a transaction that ends is an ordinary write": {
			history: []Event{at(KindWrite, 1, 50, 110, 1, FlagTransaction), oldAt(111, FlagStrict)}, want: violation,
		},
		"a transaction that never commits costs loads": {
			history: []Event{loadAt(1, 10), at(KindWrite, 3, 50, 0, 0, FlagTransaction), loadAt(1, 200), loadAt(2, 2300)},
		},

		"one reload":          {history: []Event{deleted, loadAt(1, 200), loadAt(2, 2300)}},
		"a reload too soon":   {history: []Event{deleted, loadAt(1, 200), loadAt(2, 2000)}, want: extraLoad},
		"two reloads":         {history: []Event{deleted, loadAt(1, 200), loadAt(2, 2200), loadAt(1, 2300)}, want: extraLoad},
		"a needless reload":   {history: []Event{deleted, loadAt(1, 2400), loadAt(2, 5000)}, want: extraLoad},
		"a reload, unwritten": {history: []Event{loadAt(1, 200), loadAt(2, 2300)}, want: extraLoad},
		"a reload after Redis lost the log": {
			history: []Event{loadAt(1, 2000), loadAt(2, 2600)}, log: restart, want: Finding{ExtraLoad, entryLost},
		},
	} {
		t.Run(name, func(t *testing.T) {
			settings := Settings{
				Keys: 1, MaxLag: time.Second, Lease: time.Second, Timeout: 250 * ms, StuckAfter: time.Minute,
				ReplicaLag: 2 * time.Second, Levels: 1,
			}
			test.log.Deaths = map[uint16]Instant{1: time.Minute, 2: time.Minute, 3: 110 * ms}
			expectFinding(t, Check(test.history, settings, test.log), test.want)
		})
	}
}

// expectFinding checks that want is the only finding. The zero Finding stands for none.
func expectFinding(t *testing.T, v *Verdict, want Finding) {
	t.Helper()
	all := make(map[Finding]int)
	if want != (Finding{}) {
		all[want] = 1
	}
	if !maps.Equal(v.Findings, all) {
		t.Errorf("got %v, want %v", v.Findings, all)
	}
}

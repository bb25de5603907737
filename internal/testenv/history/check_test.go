package history

import (
	"strings"
	"testing"
	"time"
)

// These histories are of one key and one lock, in milliseconds. MaxLag and the lease are 1000.
const ms = time.Millisecond

func at(kind Kind, process uint16, start, end time.Duration, value int64, f Flags) Event {
	return Event{Span: Span{start * ms, end * ms}, Kind: kind, Process: process, Value: value, Flags: f}
}

func loadAt(process uint16, start time.Duration) Event {
	return at(KindLoad, process, start, start+5, int64((start-1)*ms), 0)
}

func TestChecker(t *testing.T) {
	var (
		deleted  = at(KindWrite, 1, 100, 110, 1, 0)
		cleared  = at(KindWrite, 1, 100, 110, 1, FlagWide)
		failed   = at(KindWrite, 1, 100, 110, 1, FlagNoAnswer)
		drained  = at(KindHeartbeat, 1, 3000, 3010, 0, 0)
		set      = at(KindWrite, 2, 50, 60, 1, FlagSet)
		slowSet  = at(KindWrite, 2, 50, 120, 1, FlagSet)
		second   = at(KindWrite, 1, 100, 110, 2, 0)
		lateRead = at(KindRead, 2, 1200, 1201, 0, 0)
		fallback = at(KindRead, 2, 1200, 1201, 0, FlagFallback)
		troubled = at(KindHeartbeat, 2, 1190, 1200, 0, FlagRedisErrors)
		failing  = at(KindLoad, 1, 50, 500, int64(49*ms), FlagNoAnswer)
		held     = at(KindHold, 1, 100, 2000, 7, 0)
		failover = []PrimaryChange{{Span{90 * ms, 500 * ms}, LossOfRecent}}
		crash    = []PrimaryChange{{Span{90 * ms, 500 * ms}, LossOfUnreplicated}}
		restart  = []PrimaryChange{{Span{90 * ms, 500 * ms}, LossOfAll}}
		repeats  = []Injection{{Span{90 * ms, 2500 * ms}, "commands repeated", 1, true}}
	)
	for name, test := range map[string]struct {
		history []Event
		log     Log
		want    Finding
	}{
		"another instance lags within MaxLag": {history: []Event{deleted, at(KindRead, 2, 1100, 1101, 0, 0)}},
		"another instance lags past MaxLag":   {[]Event{deleted, lateRead}, Log{}, Finding{StaleRead, Unexcused}},
		"the writer lags": {
			[]Event{deleted, at(KindRead, 1, 111, 112, 0, 0)}, Log{}, Finding{StaleRead, Unexcused},
		},
		"Strict lags": {
			[]Event{deleted, at(KindRead, 2, 111, 112, 0, FlagStrict)}, Log{}, Finding{StaleRead, Unexcused},
		},
		"Strict overlaps the write": {history: []Event{deleted, at(KindRead, 2, 109, 200, 0, FlagStrict)}},
		"Strict lags at a restart": {
			[]Event{deleted, at(KindRead, 2, 111, 112, 0, FlagStrict)}, Log{PrimaryChanges: restart}, Finding{StaleRead, strictAfterLoss},
		},
		"a restart does not lift MaxLag": {
			[]Event{deleted, lateRead}, Log{PrimaryChanges: restart}, Finding{StaleRead, Unexcused},
		},
		"a failover loses a write": {
			[]Event{deleted, lateRead}, Log{PrimaryChanges: failover}, Finding{StaleRead, writeLost},
		},
		"a later write is not excused too": {
			[]Event{deleted, at(KindWrite, 1, 3000, 3010, 2, 0), at(KindRead, 2, 5000, 5001, 0, 0)},
			Log{PrimaryChanges: failover}, Finding{StaleRead, Unexcused},
		},
		"a failed write is pending": {history: []Event{failed, drained, lateRead}},
		"a failed write is forgotten": {
			[]Event{failed, drained, at(KindRead, 2, 4100, 4101, 0, 0)}, Log{}, Finding{StaleRead, Unexcused},
		},
		"a Set races a Delete": {
			[]Event{slowSet, second, at(KindRead, 2, 1200, 1201, 1, FlagSet)}, Log{}, Finding{StaleRead, racingSet},
		},
		"a Set survives a Delete": {
			[]Event{set, second, at(KindRead, 2, 1200, 1201, 1, FlagSet)}, Log{}, Finding{StaleRead, Unexcused},
		},
		"StaleIfError in an outage": {
			[]Event{deleted, troubled, fallback}, Log{}, Finding{StaleRead, bothFailed},
		},
		"StaleIfError with Redis up": {[]Event{deleted, fallback}, Log{}, Finding{StaleRead, Unexcused}},
		"an outage with the loader up": {
			[]Event{deleted, troubled, lateRead}, Log{}, Finding{StaleRead, Unexcused},
		},

		"followed: the writer lags within MaxLag": {history: []Event{deleted, at(KindRead, 1, 1100, 1101, 0, FlagStrict)}},
		"followed: a lag past MaxLag": {
			[]Event{deleted, lateRead}, Log{}, Finding{StaleRead, Unexcused},
		},
		"followed: just after a rollback": {
			[]Event{deleted, lateRead}, Log{PrimaryChanges: failover}, Finding{StaleRead, Unexcused},
		},
		"followed: an answer marked stale": {
			[]Event{deleted, at(KindRead, 2, 1200, 1201, 0, FlagStale)}, Log{}, Finding{StaleRead, markedStale},
		},
		"followed: no write between loads": {history: []Event{loadAt(1, 200), loadAt(2, 2000)}},
		"marked stale, but not followed": {
			[]Event{deleted, at(KindRead, 2, 1200, 1201, 0, FlagStale)}, Log{}, Finding{StaleRead, Unexcused},
		},

		"a load after expiry":         {history: []Event{loadAt(1, 50), loadAt(2, 10_060)}},
		"a load after a failed one":   {history: []Event{failing, loadAt(2, 501)}},
		"a load beside a failing one": {[]Event{failing, loadAt(2, 400)}, Log{}, Finding{ExtraLoad, Unexcused}},
		"a write between loads":       {history: []Event{loadAt(1, 50), deleted, loadAt(2, 2000)}},
		"no write between loads": {
			[]Event{deleted, loadAt(1, 200), loadAt(2, 2000)},
			Log{}, Finding{ExtraLoad, Unexcused},
		},
		"a repeated write": {
			[]Event{deleted, loadAt(1, 200), loadAt(2, 2000)}, Log{Injections: repeats}, Finding{ExtraLoad, writeRanLate},
		},
		"a Clear on Cluster": {
			[]Event{cleared, loadAt(1, 200), loadAt(2, 2000)}, Log{}, Finding{ExtraLoad, wideWriteInTransit},
		},
		"a Delete on Cluster": {
			[]Event{deleted, loadAt(1, 200), loadAt(2, 2000)},
			Log{}, Finding{ExtraLoad, Unexcused},
		},
		"a load in an outage": {
			[]Event{loadAt(1, 200), at(KindHeartbeat, 2, 1990, 2000, 0, FlagRedisErrors), loadAt(2, 2000)},
			Log{}, Finding{ExtraLoad, redisUnreachable},
		},
		"somebody else's outage": {
			[]Event{loadAt(1, 200), at(KindHeartbeat, 3, 1990, 2000, 0, FlagRedisErrors), loadAt(2, 2000)},
			Log{}, Finding{ExtraLoad, Unexcused},
		},
		"holds in turn": {history: []Event{held, at(KindHold, 2, 2001, 2005, 8, 0)}},
		"two holders": {
			[]Event{held, at(KindHold, 2, 1500, 1505, 8, 0)}, Log{}, Finding{TwoHolders, Unexcused},
		},
		"two holders after a crash": {
			[]Event{held, at(KindHold, 2, 1500, 1505, 8, 0)}, Log{PrimaryChanges: crash}, Finding{TwoHolders, Unexcused},
		},
		"a paused holder": {
			[]Event{held, at(KindHeartbeat, 1, 200, 1999, 0, 0), at(KindHold, 2, 1500, 1505, 8, 0)},
			Log{}, Finding{TwoHolders, processPaused},
		},
		"two readers": {history: []Event{at(KindHold, 1, 1, 9, 0, FlagShared), at(KindHold, 2, 2, 8, 0, FlagShared)}},
		"a reader and a writer": {
			[]Event{at(KindHold, 1, 1, 9, 0, FlagShared), at(KindHold, 2, 2, 8, 0, 0)}, Log{}, Finding{TwoHolders, Unexcused},
		},
		"a token twice": {
			[]Event{held, at(KindHold, 2, 2001, 2005, 7, 0)}, Log{}, Finding{TokenNotRising, Unexcused},
		},

		"a call cut short by a kill": {history: []Event{at(KindLock, 1, 59_000, 0, 0, 0)}},
		"a call that never returns": {
			[]Event{at(KindLock, 1, 100, 0, 0, 0)}, Log{}, Finding{StuckCall, Unexcused},
		},
		"a wrong error": {
			[]Event{at(KindRead, 1, 1, 2, 0, FlagNoAnswer|FlagWrong)}, Log{}, Finding{WrongOutcome, Unexcused},
		},
	} {
		t.Run(name, func(t *testing.T) {
			settings := Settings{
				Keys: 1, Locks: 1, MaxLag: time.Second, Lease: time.Second, Timeout: 250 * ms,
				StuckAfter: 20 * time.Second, Cluster: strings.HasSuffix(name, "on Cluster"), Followed: strings.HasPrefix(name, "followed"),
				FreshFor: func(time.Duration) time.Duration { return 10 * time.Second },
			}
			test.log.Deaths = map[uint16]Instant{1: time.Minute, 2: time.Minute}
			expectFinding(t, Check(test.history, settings, test.log), test.want)
		})
	}
}

package faults

import (
	"maps"
	"testing"
	"time"
)

// These histories are of one key and one lock, in milliseconds. MaxLag and the lease are 1000.
const ms = time.Millisecond

func at(kind kind, process uint16, start, end time.Duration, value int64, f flags) event {
	return event{span: span{start * ms, end * ms}, kind: kind, process: process, value: value, flags: f}
}

func loadAt(process uint16, start time.Duration) event {
	return at(kindLoad, process, start, start+5, int64((start-1)*ms), 0)
}

func TestChecker(t *testing.T) {
	var (
		deleted  = at(kindWrite, 1, 100, 110, 1, 0)
		cleared  = at(kindWrite, 1, 100, 110, 1, flagWide)
		failed   = at(kindWrite, 1, 100, 110, 1, flagNoAnswer)
		drained  = at(kindBeat, 1, 3000, 3010, 0, 0)
		set      = at(kindWrite, 2, 50, 60, 1, flagSet)
		slowSet  = at(kindWrite, 2, 50, 120, 1, flagSet)
		second   = at(kindWrite, 1, 100, 110, 2, 0)
		lateRead = at(kindRead, 2, 1200, 1201, 0, 0)
		held     = at(kindHold, 1, 100, 2000, 7, 0)
		failover = []upheaval{{span{90 * ms, 500 * ms}, lossOfRecent}}
		crash    = []upheaval{{span{90 * ms, 500 * ms}, lossOfUnreplicated}}
		restart  = []upheaval{{span{90 * ms, 500 * ms}, lossOfAll}}
		repeats  = []injection{{span{90 * ms, 2500 * ms}, faultNamed("commands repeated"), 1}}
	)
	for name, test := range map[string]struct {
		history []event
		log     log
		want    finding
	}{
		"another instance lags within MaxLag": {history: []event{deleted, at(kindRead, 2, 1100, 1101, 0, 0)}},
		"another instance lags past MaxLag":   {[]event{deleted, lateRead}, log{}, finding{staleRead, unexcused}},
		"the writer lags":                     {[]event{deleted, at(kindRead, 1, 111, 112, 0, 0)}, log{}, finding{staleRead, unexcused}},
		"Strict lags":                         {[]event{deleted, at(kindRead, 2, 111, 112, 0, flagStrict)}, log{}, finding{staleRead, unexcused}},
		"Strict overlaps the write":           {history: []event{deleted, at(kindRead, 2, 109, 200, 0, flagStrict)}},
		"Strict lags at a restart":            {[]event{deleted, at(kindRead, 2, 111, 112, 0, flagStrict)}, log{upheavals: restart}, finding{staleRead, strictAfterLoss}},
		"a restart does not lift MaxLag":      {[]event{deleted, lateRead}, log{upheavals: restart}, finding{staleRead, unexcused}},
		"a failover loses a write":            {[]event{deleted, lateRead}, log{upheavals: failover}, finding{staleRead, writeLost}},
		"a later write is not excused too": {
			[]event{deleted, at(kindWrite, 1, 3000, 3010, 2, 0), at(kindRead, 2, 5000, 5001, 0, 0)}, log{upheavals: failover}, finding{staleRead, unexcused},
		},
		"a failed write is pending":   {history: []event{failed, drained, lateRead}},
		"a failed write is forgotten": {[]event{failed, drained, at(kindRead, 2, 4100, 4101, 0, 0)}, log{}, finding{staleRead, unexcused}},
		"a Set races a Delete":        {[]event{slowSet, second, at(kindRead, 2, 1200, 1201, 1, flagSet)}, log{}, finding{staleRead, racingSet}},
		"a Set survives a Delete":     {[]event{set, second, at(kindRead, 2, 1200, 1201, 1, flagSet)}, log{}, finding{staleRead, unexcused}},

		"a write between loads":     {history: []event{loadAt(1, 50), deleted, loadAt(2, 2000)}},
		"no write between loads":    {[]event{deleted, loadAt(1, 200), loadAt(2, 2000)}, log{}, finding{extraLoad, unexcused}},
		"a repeated write":          {[]event{deleted, loadAt(1, 200), loadAt(2, 2000)}, log{injections: repeats}, finding{extraLoad, writeRanLate}},
		"a Clear on Cluster":        {[]event{cleared, loadAt(1, 200), loadAt(2, 2000)}, log{cluster: true}, finding{extraLoad, wideWriteUnheard}},
		"a Delete on Cluster":       {[]event{deleted, loadAt(1, 200), loadAt(2, 2000)}, log{cluster: true}, finding{extraLoad, unexcused}},
		"a load in an outage":       {[]event{loadAt(1, 200), at(kindBeat, 2, 1990, 2000, 0, flagTroubled), loadAt(2, 2000)}, log{}, finding{extraLoad, redisUnreachable}},
		"somebody else's outage":    {[]event{loadAt(1, 200), at(kindBeat, 3, 1990, 2000, 0, flagTroubled), loadAt(2, 2000)}, log{}, finding{extraLoad, unexcused}},
		"holds in turn":             {history: []event{held, at(kindHold, 2, 2001, 2005, 8, 0)}},
		"two holders":               {[]event{held, at(kindHold, 2, 1500, 1505, 8, 0)}, log{}, finding{twoHolders, unexcused}},
		"two holders after a crash": {[]event{held, at(kindHold, 2, 1500, 1505, 8, 0)}, log{upheavals: crash}, finding{twoHolders, unexcused}},
		"a paused holder":           {[]event{held, at(kindBeat, 1, 200, 1999, 0, 0), at(kindHold, 2, 1500, 1505, 8, 0)}, log{}, finding{twoHolders, processPaused}},
		"two readers":               {history: []event{at(kindHold, 1, 1, 9, 0, flagShared), at(kindHold, 2, 2, 8, 0, flagShared)}},
		"a reader and a writer":     {[]event{at(kindHold, 1, 1, 9, 0, flagShared), at(kindHold, 2, 2, 8, 0, 0)}, log{}, finding{twoHolders, unexcused}},
		"a token twice":             {[]event{held, at(kindHold, 2, 2001, 2005, 7, 0)}, log{}, finding{tokenNotRising, unexcused}},

		"a call cut short by a kill": {history: []event{at(kindLock, 1, 59_000, 0, 0, 0)}},
		"a call that never returns":  {[]event{at(kindLock, 1, 100, 0, 0, 0)}, log{}, finding{stuckCall, unexcused}},
		"a wrong error":              {[]event{at(kindRead, 1, 1, 2, 0, flagNoAnswer|flagWrong)}, log{}, finding{wrongOutcome, unexcused}},
	} {
		t.Run(name, func(t *testing.T) {
			test.log.deaths = map[uint16]instant{1: time.Minute, 2: time.Minute}
			want := make(map[finding]int)
			if test.want != (finding{}) {
				want[test.want] = 1
			}
			if got := check(test.history, test.log).findings; !maps.Equal(got, want) {
				t.Errorf("got %v, want %v", got, want)
			}
		})
	}
}

package election

import (
	"context"
	_ "embed" // for go:embed
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/l2/directory"
)

// MaxStandbys is how many standbys an election keeps track of. It repeats heartbeat.lua's limit.
const MaxStandbys = 8

//go:embed observe.lua
var observeLua string

// A State is an election as an operator sees it. Its times are by Redis's clock.
type State struct {
	Name     string
	IsRelay  bool // The election chooses the reader of a relay queue.
	Now      time.Time
	Holder   string // Holder is the ID of the follower that leads or is trying to, or "".
	Standbys int
	Report   *Summary // Report is nil if there is no readable report.
}

// A Summary is a Report, prepared for display. A time that is not known is zero.
type Summary struct {
	By, Instance, Failure string

	Started  time.Time
	At       time.Time // The report is true as of At.
	Complete time.Time // Complete is when every rule was last known to be followed.
	Problems []string  // Problems has each reason why a rule is not followed, once.
}

// Observe returns the elections under prefix, sorted by name. It writes nothing. It leaves out the
// election of a relay that no instance uses any more, since every rollout leaves one behind.
func Observe(ctx context.Context, rdb redis.UniversalClient, prefix string) ([]State, error) {
	keyStart := prefix + ":{" + Topic("")
	keys, err := directory.ScanKeys(ctx, rdb, keyStart, "*}", 0)
	if err != nil {
		return nil, err
	}
	var states []State
	for _, key := range keys {
		reply, err := rdb.Eval(ctx, leaseLua+observeLua, []string{key}).Slice()
		if err != nil {
			return nil, err
		}
		if len(reply) == 0 { // The key has expired since the scan, or holds something else.
			continue
		}
		state, err := parseState(reply)
		if err != nil {
			return nil, err
		}
		state.Name = strings.TrimSuffix(strings.TrimPrefix(key, keyStart), "}")
		state.IsRelay = strings.Contains(state.Name, relayInfix)
		if state.IsRelay && state.Holder == "" && state.Standbys == 0 {
			continue
		}
		states = append(states, state)
	}
	slices.SortFunc(states, func(a, b State) int { return strings.Compare(a.Name, b.Name) })
	return states, nil
}

// parseState reads the reply of observe.lua.
func parseState(reply []any) (State, error) {
	if len(reply) != 5 {
		return State{}, errBadReply
	}
	now, _ := reply[0].(int64)
	holder, _ := reply[1].(string)
	standbys, _ := reply[2].(int64)
	report, _ := reply[3].(string)
	reportAt, _ := reply[4].(int64)

	s := State{Now: time.UnixMicro(now), Holder: holder, Standbys: int(standbys)}
	if r := decodeReport(report); r != nil {
		s.Report = &Summary{
			By:       r.By,
			Instance: r.Instance,
			Started:  pastTime(r.Started, now),
			At:       pastTime(reportAt, now),
			Complete: pastTime(r.completeAt(reportAt), now),
			Problems: r.problems(),
			Failure:  r.Failure,
		}
	}
	return s, nil
}

// pastTime converts a time in microseconds. It returns the zero time for one that is missing or in
// the future, since the latter was taken by the clock of an earlier primary.
func pastTime(micros, now int64) time.Time {
	if micros <= 0 || micros > now {
		return time.Time{}
	}
	return time.UnixMicro(micros)
}

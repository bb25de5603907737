package election

import (
	"context"
	_ "embed" // for the script
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/l2/directory"
)

// MaxStandbys is how many standbys a board keeps track of, as in post.lua.
const MaxStandbys = 8

const longestLease = 10 * time.Second // as in post.lua

//go:embed observe.lua
var observeLua string

// A State is a board as it is seen from outside. Its times are by the clock of the board's server.
type State struct {
	Name     string
	IsRelay  bool // The board is that of the instances that read one queue.
	Now      time.Time
	Holder   string // the id of the follower that leads or is trying to; "" if there is none
	Standbys int    // at most MaxStandbys
	Report   *Summary
}

// A Summary is what a board's last report says. A State has none if no report can be read.
type Summary struct {
	By       string    // the reporter's id
	Instance string    // its host name and process id; "" if it is of an older release
	Started  time.Time // when it began to follow; zero if that is not known
	At       time.Time // the time that the report speaks of
	Complete time.Time // when every rule was last known to be followed; zero if that is not known
	Problems []string  // why rules are not followed, each reason once
	Failure  string    // of a rule, lately
}

// Observe returns the boards under prefix, sorted by name. It writes nothing. It leaves out the
// board of a relay that no instance uses any more, as every rollout leaves one behind.
func Observe(ctx context.Context, rdb redis.UniversalClient, prefix string) ([]State, error) {
	keyStart := prefix + ":{" + Topic("")
	keys, err := directory.ScanKeys(ctx, rdb, keyStart, "*}", 0)
	if err != nil {
		return nil, err
	}
	var states []State
	for _, key := range keys {
		reply, err := rdb.Eval(ctx, observeLua, []string{key}).Slice()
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
		return State{}, errors.New("a board gave a reply that cannot be read")
	}
	now, _ := reply[0].(int64)
	holder, _ := reply[1].(string)
	standbys, _ := reply[2].(string)
	text, _ := reply[3].(string)
	at, _ := reply[4].(int64)

	s := State{Now: time.UnixMicro(now), Holder: liveID(holder, now)}
	for lease := range strings.FieldsSeq(standbys) {
		if id := liveID(lease, now); id != "" && id != s.Holder {
			s.Standbys++
		}
	}
	if r, ok := parseReport(text); ok {
		s.Report = &Summary{
			By:       r.By,
			Instance: r.Instance,
			Started:  pastTime(r.Started, now),
			At:       pastTime(at, now),
			Complete: pastTime(r.completeAt(at), now),
			Problems: r.problems(),
			Failure:  r.Failure,
		}
	}
	return s, nil
}

// liveID returns the id in a lease of the form "<id>:<until>", or "" if the lease has ended.
func liveID(lease string, now int64) string {
	id, text, _ := strings.Cut(lease, ":")
	until, err := strconv.ParseInt(text, 10, 64)
	if err != nil || until <= now || until >= now+longestLease.Microseconds() {
		return ""
	}
	return id
}

// pastTime converts a time in microseconds. It returns the zero time for one that is missing or in
// the future, since the latter was taken by the clock of an earlier primary.
func pastTime(micros, now int64) time.Time {
	if micros <= 0 || micros > now {
		return time.Time{}
	}
	return time.UnixMicro(micros)
}

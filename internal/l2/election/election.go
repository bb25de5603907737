// Package election is where the followers of one database meet in Redis: they take turns at
// leading, and read the leader's report. It only saves work, as the database decides who leads:
// without it every instance would keep asking that.
package election

import (
	"crypto/rand"
	_ "embed" // for the script
	"errors"
	"strings"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/l2/notification"
	"github.com/corral/corral/internal/redisx"
)

var (
	//go:embed post.lua
	postLua    string
	postScript = redisx.NewPublishingScript("post", postLua)
)

// The bodies of a board's hints.
const (
	Recheck   = "look"     // the seat is free, or claimed
	ReportNow = "report"   // somebody waits for the leader's next report
	Appended  = "appended" // one of the board's queues has a new entry
)

// A Wish is what a follower wants of the leader's seat.
type Wish string

// The wishes.
const (
	Stand Wish = "stand" // it, if it is free
	Wait  Wish = "wait"  // not yet, even if it is free
	Claim Wish = "claim" // it, from its holder
	Lead  Wish = "lead"  // it, as the database has let the caller lead
	Fail  Wish = "fail"  // to give it up, and that nobody tries for a moment
	Leave Wish = "leave" // that another takes it now
)

// A Notice is what a follower posts.
type Notice struct {
	Wish     Wish
	From     string        // the holder that a Claim is against
	Lease    time.Duration // under 10 s
	Report   string        // it counts if the follower has the seat
	ReportAt monotime.Time
	Urgent   bool   // the follower waits for the next report
	Queue    string // the one that it wants the leader to fill, if any: letters and digits
}

// A Seat is the board, as one follower finds it.
type Seat struct {
	Now      int64  // microseconds, by the board's clock
	Holder   string // "" if there is none
	Mine     bool
	Claimed  bool // by another
	Standbys bool // some are known
	Report   string
	ReportAt monotime.Time // it errs early
	Queues   []string      // those that followers want the leader to fill
}

// A Election is one follower's way to its board.
type Election struct {
	ID   string
	link *redisx.Executor // nil if there is no Redis, and so nobody else
	call redisx.Call
}

// Topic returns what stands in place of a cache's name, in the hints of a board.
func Topic(name string) string { return ":follow:" + name }

// New returns a way to the board called name. l may be nil.
func New(l *redisx.Executor, prefix, name string) *Election {
	b := &Election{ID: rand.Text()[:16], link: l}
	b.call = redisx.Call{Script: postScript, Keys: []string{prefix + ":{" + Topic(name) + "}"}, Args: []any{notification.Channel(prefix), Topic(name), b.ID}}
	return b
}

// Post posts n.
func (b *Election) Post(n Notice) (s Seat, _ error) {
	if b.link == nil {
		return Seat{Holder: b.ID, Mine: true}, nil
	}
	sent := monotime.Now()
	op := redisx.Op{Call: &b.call, Args: []any{string(n.Wish), n.Lease.Microseconds(), n.Report, sent.Sub(n.ReportAt).Microseconds(), n.Urgent, n.From, n.Queue}}
	b.link.Do(&op)
	if op.Err != nil {
		return s, op.Err
	}
	f, _ := op.Reply.([]any)
	if len(f) != 7 {
		return s, errors.New("the board gave a reply that cannot be read")
	}
	s.Now, _ = f[0].(int64)
	s.Holder, _ = f[1].(string)
	s.Report, _ = f[4].(string)
	at, _ := f[5].(int64)
	queues, _ := f[6].(string)
	s.Queues = strings.Fields(queues)
	s.Mine = s.Holder == b.ID
	s.Claimed = f[2] != "" && f[2] != b.ID
	s.Standbys = f[3] != int64(0)
	s.ReportAt = sent.Add(-time.Duration(s.Now-at) * time.Microsecond)
	if at > s.Now {
		s.Report = ""
	}
	return s, nil
}

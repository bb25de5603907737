// Package election lets the followers of one database agree in Redis on which of them tries to
// lead, and carries the leader's report to the others, the standbys. The database itself decides
// who leads. The election only saves each standby from asking the database again and again.
//
// Package follow calls [Election.Heartbeat] on every instance, which acquires or renews the
// leader's lease. Start with lease.lua, which describes the state in Redis, and heartbeat.lua.
// queue.go stores the rows that a leader relays to standbys, and observe.go reads elections for the
// corral command.
package election

import (
	"crypto/rand"
	_ "embed" // for go:embed
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/l2/notification"
	"github.com/corral/corral/internal/redisx"
)

var (
	//go:embed lease.lua
	leaseLua string
	//go:embed heartbeat.lua
	heartbeatLua    string
	heartbeatScript = redisx.NewPublishingScript("heartbeat", leaseLua, heartbeatLua)
)

var errBadReply = errors.New("the election's reply cannot be read")

// These are the bodies of an election's notifications.
const (
	Recheck   = "look"     // The lease has been released or preempted.
	ReportNow = "report"   // A follower is waiting for the leader's next report.
	Appended  = "appended" // One of the election's queues has a new message.
)

// An Action is what a heartbeat does about the leader's lease. The first four also renew a lease
// that the caller already holds.
type Action string

// The actions' values are sent to heartbeat.lua.
const (
	Acquire Action = "stand" // Take the lease if it is free.
	Wait    Action = "wait"  // Leave a free lease to others.
	Preempt Action = "claim" // Ask the holder to step down, and be the next to hold the lease.
	Lead    Action = "lead"  // Take the lease from anyone, as the database has let the caller lead.
	Fail    Action = "fail"  // Give up the lease, and have everyone pause before the next try.
	Release Action = "leave" // Give up the lease, and have a standby take it at once.
)

// A Request is what a follower sends in a heartbeat.
type Request struct {
	Action   Action
	Preempts string        // Preempts is the ID of the holder that a Preempt is aimed at.
	Lease    time.Duration // Lease must be shorter than MAX_LEASE in lease.lua.
	Urgent   bool          // Urgent asks for a report now, and skips the pause after a Fail.
	Queue    string        // Queue, if set, names a queue for the leader to fill. It is alphanumeric.

	// Report, if not nil, is stored if the caller holds the lease. It is true as of ReportAt.
	Report   *Report
	ReportAt monotime.Time
}

// A Response is the state of the election after a heartbeat.
type Response struct {
	Now         int64  // Now is in microseconds, by Redis's clock.
	Holder      string // Holder is the ID of the follower that holds the lease, or "".
	IsHolder    bool   // The caller holds the lease.
	Preempted   bool   // Another follower has asked the holder to step down.
	HasStandbys bool
	Queues      []string // Queues names the queues that standbys want the leader to fill.

	// Report is the last report, or nil. It is true as of ReportAt, which errs early.
	Report   *Report
	ReportAt monotime.Time
	// CompleteAt is when Report says that every rule was last followed, by Redis's clock, or 0.
	CompleteAt int64
}

// HolderReport returns the last report if it came from the lease's current holder, or else nil.
func (r Response) HolderReport() *Report {
	if r.Report == nil || r.Report.By != r.Holder {
		return nil
	}
	return r.Report
}

// An Election is one follower's handle on an election.
type Election struct {
	ID string // ID is the follower's random ID.

	executor *redisx.Executor
	call     redisx.Call
}

// Topic returns the topic of an election's notifications. It cannot be the name of a cache.
func Topic(name string) string { return ":follow:" + name }

// New returns a handle on the election called name. A nil executor means that there is no Redis,
// and the follower then always holds the lease.
func New(executor *redisx.Executor, prefix, name string) *Election {
	id := rand.Text()[:16]
	return &Election{ID: id, executor: executor, call: redisx.Call{
		Script: heartbeatScript,
		Keys:   []string{prefix + ":{" + Topic(name) + "}"},
		Args:   []any{notification.Channel(prefix), Topic(name), id},
	}}
}

// Heartbeat sends req to Redis, and returns the resulting state of the election.
func (e *Election) Heartbeat(req Request) (Response, error) {
	if e.executor == nil {
		return Response{Holder: e.ID, IsHolder: true}, nil
	}

	var encoded []byte
	if req.Report != nil {
		encoded, _ = json.Marshal(req.Report) // Strings and numbers cannot fail to encode.
	}
	sent := monotime.Now()
	reportAge := sent.Sub(req.ReportAt).Microseconds()
	op := redisx.Op{Call: &e.call, Args: []any{
		string(req.Action), req.Lease.Microseconds(), string(encoded), reportAge, req.Urgent, req.Preempts, req.Queue,
	}}
	e.executor.Do(&op)
	if op.Err != nil {
		return Response{}, op.Err
	}

	fields, _ := op.Reply.([]any)
	if len(fields) != 7 {
		return Response{}, errBadReply
	}
	now, _ := fields[0].(int64)
	holder, _ := fields[1].(string)
	successor, _ := fields[2].(string)
	standbys, _ := fields[3].(int64)
	report, _ := fields[4].(string)
	reportAt, _ := fields[5].(int64)
	queues, _ := fields[6].(string)

	resp := Response{
		Now:         now,
		Holder:      holder,
		IsHolder:    holder == e.ID,
		Preempted:   successor != "" && successor != e.ID,
		HasStandbys: standbys > 0,
		Queues:      strings.Fields(queues),
		ReportAt:    sent.Add(-time.Duration(now-reportAt) * time.Microsecond),
	}
	// A report from the future was timed by the clock of an earlier primary, and is ignored.
	if r := decodeReport(report); r != nil && reportAt <= now {
		roundTrip := monotime.Now().Sub(sent).Microseconds()
		resp.Report = r
		resp.CompleteAt = r.completeAt(reportAt - roundTrip)
	}
	return resp, nil
}

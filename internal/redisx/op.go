package redisx

import (
	"time"

	"github.com/corral/corral/internal/base/monotime"
)

// A Call says what to run, with the keys and arguments that all its ops share. Exactly one of
// Script, Command and PlainRead is set. A Call must not change once it is in use.
type Call struct {
	Script *Script
	// Command is the name of a Redis command whose keys come before its other arguments.
	Command string
	// PlainRead makes each op read its first key without a script; see SupportsPlainReads. The ops
	// of one pipeline share two more commands. Before the reads, one checks that the node is a
	// primary, using the Call's key or else an op's last key. After them comes the command given
	// here, which must return one or two integers as text. Op.Shared gets those as a *[2]int64.
	PlainRead []any
	// Numbers is how many integers the PlainRead command returns.
	Numbers int

	Keys []string
	Args []any

	// Merge lets concurrent ops share one run of the script, unless the Executor is Sharded. KEYS
	// and ARGV hold the Call's, then each op's. The script returns an array with one reply for each
	// op, and optionally one more for Op.Shared.
	Merge bool
	// Nonce adds an argument after Args: letters and digits that no other run in the fleet has. A
	// run that is resent keeps its nonce.
	Nonce bool
	// ReplyBudget adds a last argument: how many bytes of values the run may return. For an op
	// whose value does not fit, the script changes nothing and replies with minus the value's size;
	// see DoPostponed. The budget is negated if a large value is so unlikely that the script need
	// not check a value's size before reading it.
	ReplyBudget bool
	// Replicated makes the op wait until a replica acknowledges it, if the primary has any.
	Replicated bool
	// Last runs the op after the others of its Do or Send. The order holds if the Executor is not
	// Sharded, for up to MaxPipeline ops with no []byte arguments.
	Last bool
}

// An Op is one use of a Call. The op or its Call must have a key.
type Op struct {
	Call *Call
	Keys []string
	Args []any
	// ExpectedBytes is the likely size in bytes of a plain read's value. A much larger value fails
	// with ErrReplyTooLarge.
	ExpectedBytes int

	// These fields are the result. They belong to the Executor until the op has ended.
	Reply        any    // Reply is nil, an int64, a string, or a []any of these.
	Value        []byte // Value replaces Reply in a plain read. It is nil for a missing key.
	Shared       any    // Shared is the reply common to all ops of a merged run or a plain read.
	Err          error  // After an error, the op may or may not have run.
	Unreplicated bool   // The op ran on a primary with replicas, and none acknowledged it.

	postponedBytes int // This is the size of the reply that did not fit the budget, if any.
	group          *waitGroup
}

func (op *Op) routingKey() string {
	if len(op.Keys) > 0 {
		return op.Keys[0]
	}
	return op.Call.Keys[0]
}

// valueBytes estimates the size of the values that op sends and receives.
func (op *Op) valueBytes() int {
	total := op.postponedBytes + max(op.ExpectedBytes-budgetPerOp, 0)
	for _, arg := range op.Args {
		if value, ok := arg.([]byte); ok {
			total += len(value)
		}
	}
	return total
}

func failOps(ops []*Op, err error) {
	for _, op := range ops {
		op.Reply = nil
		op.Shared = nil
		op.Err = err
		op.Unreplicated = false
	}
}

// The reply budget keeps an unexpectedly large value from delaying the other ops of its pipeline.
const (
	budgetPerOp     = 512 // Each op gets this many bytes, plus its share of SmallBytes.
	unlimitedBudget = 1 << 30

	// LargeReplyWindow is how long more large replies are expected after one has exceeded its
	// budget.
	LargeReplyWindow = time.Minute
)

// budgetShare returns the reply budget of some ops in a pipeline that has pipelineOps in all.
func budgetShare(ops, pipelineOps int) int { return ops * (budgetPerOp + SmallBytes/pipelineOps) }

// replyBudget returns the argument that Call.ReplyBudget adds to a script run for ops. The result
// is an any so that the constants need no allocation.
func (e *Executor) replyBudget(ops []*Op, pipelineOps int) any {
	switch {
	case ops[0].postponedBytes > 0:
		return unlimitedBudget
	case pipelineOps == 1 && monotime.Now().Sub(e.lastPostponedAt.Load()) > LargeReplyWindow:
		return -SmallBytes
	}
	return budgetShare(len(ops), pipelineOps)
}

// Postponed reports whether op's value did not fit the reply budget, so that op had no effect.
func (op *Op) Postponed() bool {
	reply, _ := op.Reply.(int64)
	return reply < 0 && op.Call.ReplyBudget
}

// DoPostponed reruns the ops that are Postponed, with no budget and with time for their size.
func (e *Executor) DoPostponed(ops ...*Op) {
	var postponed []*Op
	for _, op := range ops {
		if op.Postponed() {
			op.postponedBytes = int(min(-op.Reply.(int64), unlimitedBudget))
			postponed = append(postponed, op)
		}
	}
	if len(postponed) > 0 {
		e.lastPostponedAt.Store(monotime.Now())
		e.Do(postponed...)
	}
}

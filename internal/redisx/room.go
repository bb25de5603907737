package redisx

import (
	"time"

	"github.com/corral/corral/internal/base/monotime"
)

const (
	roomPerOp     = 512 // bytes, beside LightBytes for the whole pipeline
	unlimitedRoom = 1 << 30
)

// ExpectLarge is how long more large replies are expected, after one did not fit.
const ExpectLarge = time.Minute

// room returns the Room of a run for ops, in a pipeline of total ops.
func (l *Executor) room(ops []*Op, total int) any {
	switch {
	case ops[0].replyBytes > 0:
		return unlimitedRoom
	case total == 1 && monotime.Now().Sub(monotime.Time(l.postponedAt.Load())) > ExpectLarge:
		return -SmallBytes
	}
	return len(ops) * (roomPerOp + SmallBytes/total)
}

// Postponed reports whether op's reply did not fit its Room.
func (op *Op) Postponed() bool {
	n, _ := op.Reply.(int64)
	return n < 0 && op.Call.ReplyBudget
}

// DoPostponed runs again those of ops whose replies did not fit, now with time for their size.
func (l *Executor) DoPostponed(ops ...*Op) {
	var again []*Op
	for _, op := range ops {
		if op.Postponed() {
			op.replyBytes, again = int(min(-op.Reply.(int64), unlimitedRoom)), append(again, op)
		}
	}
	if len(again) > 0 {
		l.postponedAt.Store(int64(monotime.Now()))
		l.Do(again...)
	}
}

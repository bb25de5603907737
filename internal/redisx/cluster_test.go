package redisx_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/redisx"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

func TestMigratingSlotDelaysNoOther(t *testing.T) {
	t.Parallel()
	r := Cluster(t)
	rdb, net := r.FaultyClient(t)
	exec := open(t, rdb, time.Hour)
	call := &redisx.Call{Script: read}
	Must(t, rdb.Set(ctx, "{moving}", "value", 0).Err())
	node, err := r.Primary("{moving}")
	Must(t, err)
	other := "other"
	for node.Admin.Exists(ctx, other).Err() != nil {
		other += "'"
	}
	readOther := func() <-chan struct{} { return exec.Send(&redisx.Op{Call: call, Keys: []string{other}}) }
	Receive(t, readOther())

	var ops []*redisx.Op
	var reads []<-chan struct{}
	// Until the slot has moved, neither node runs a script of which a key is missing.
	readMoving := func(missing string) {
		op := &redisx.Op{Call: call, Keys: []string{"{moving}", missing}}
		ops = append(ops, op)
		reads = append(reads, exec.Send(op))
	}
	Must(t, r.MigrateSlot("{moving}", func() {
		for i := range 12 { // Each read gets a pipeline of its own.
			missing := fmt.Sprint("{moving}", i)
			sent := net.Capture(func(args []string) bool { return slices.Contains(args, missing) })
			readMoving(missing)
			Receive(t, sent.Reached())
		}
		Receive(t, readOther())

		var gates []*faultnet.Rule
		for range maxInFlight { // While these are held, the next two ops share a pipeline.
			gate := net.HoldRequest(func(args []string) bool { return slices.Contains(args, other) })
			readOther()
			Receive(t, gate.Reached())
			gates = append(gates, gate)
		}
		readMoving("{moving}beside")
		beside := readOther()
		for _, gate := range gates {
			gate.Release()
		}
		Receive(t, beside)
		Equal(t, "a read of the slot has ended", slices.ContainsFunc(reads, syncx.Closed), false)
	}))
	for i, op := range ops {
		Receive(t, reads[i])
		Equal(t, "reply", op.Reply, any("value"))
	}
}

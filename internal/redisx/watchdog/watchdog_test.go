package watchdog_test

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/redisx"
	"github.com/corral/corral/internal/redisx/watchdog"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// These tests run on a virtual clock, so their times are exact.
const (
	lease  = 6 * time.Second
	usable = lease - lease/10
)

var renewal = redisx.Op{Call: &redisx.Call{Script: redisx.NewScript("renew", ""), Merge: true}, Keys: []string{"k"}}

type refusal string

func (r refusal) Error() string { return string(r) }
func (refusal) RedisError()     {}

// A rig is a Watchdog and, as a hook of its go-redis client, the Redis that replies to it.
type rig struct {
	*watchdog.Watchdog
	began monotime.Time

	mu      sync.Mutex
	respond func() (int64, error)
	calls   []time.Duration // These are the times at which renewals arrived.
}

func withRig(t *testing.T, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{began: monotime.Now(), respond: reply(1, nil)}
		rdb := redis.NewClient(&redis.Options{Addr: "127.0.0.1:0"})
		defer rdb.Close()
		rdb.AddHook(r)
		exec, err := redisx.New(rdb, redisx.Options{Timeout: time.Minute, Logger: new(LogBuffer).Logger()})
		Must(t, err)
		defer exec.Close()
		r.Watchdog = watchdog.New(exec)
		defer r.Close()
		test(t, r)
	})
}

func (*rig) DialHook(redis.DialHook) redis.DialHook { return nil }

func (r *rig) ProcessHook(redis.ProcessHook) redis.ProcessHook { return r.process }

func (r *rig) ProcessPipelineHook(redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) (err error) {
		for _, cmd := range cmds {
			err = r.process(ctx, cmd)
		}
		return err
	}
}

func (r *rig) process(_ context.Context, cmd redis.Cmder) error {
	if args := cmd.Args(); args[0] == "del" || redisx.ScriptName(args[1].(string)) == "topology" { // Pose as one server.
		cmd.(*redis.Cmd).SetVal(int64(1))
		return nil
	}
	r.mu.Lock()
	r.calls = append(r.calls, monotime.Now().Sub(r.began))
	respond := r.respond
	r.mu.Unlock()
	n, err := respond()
	cmd.(*redis.Cmd).SetVal(slices.Repeat([]any{n}, cmd.Args()[2].(int)))
	cmd.SetErr(err)
	return err
}

func reply(n int64, err error) func() (int64, error) {
	return func() (int64, error) { return n, err }
}

func replyAfter(d time.Duration, n int64) func() (int64, error) {
	return func() (int64, error) {
		time.Sleep(d)
		return n, nil
	}
}

func (r *rig) setReply(respond func() (int64, error)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.respond = respond
}

// at lets the clock run until d after the test began.
func (r *rig) at(d time.Duration) {
	time.Sleep(r.began.Add(d).Sub(monotime.Now()))
	synctest.Wait()
}

func (r *rig) wantCalls(t *testing.T, want ...time.Duration) {
	t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Equal(r.calls, want) {
		t.Fatalf("renewals at %v, want %v", r.calls, want)
	}
}

// A holder counts how often it is notified of a loss.
type holder struct {
	*watchdog.Lease
	notified atomic.Int32
}

func (r *rig) hold(lease time.Duration, renew redisx.Op) *holder {
	h := new(holder)
	h.Lease = r.Watch(lease, monotime.Now(), renew, func() { h.notified.Add(1) })
	return h
}

func (r *rig) wantLossAt(t *testing.T, h *holder, d time.Duration) {
	t.Helper()
	r.at(d - 1)
	Equal(t, "notified early", h.notified.Load(), 0)
	r.at(d)
	Equal(t, "notified", h.notified.Load(), 1)
	r.at(d + 10*lease)
	Equal(t, "notified in all", h.notified.Load(), 1)
	Equal(t, "held", h.Stop(), false)
}

func TestRenewsEveryThirdUntilStop(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		h := r.hold(lease, renewal)
		r.at(9 * time.Second)
		Equal(t, "held", h.Stop(), true)
		Equal(t, "held at a second Stop", h.Stop(), false)
		r.at(10 * lease)
		r.wantCalls(t, 2*time.Second, 4*time.Second, 6*time.Second, 8*time.Second)
		Equal(t, "notified", h.notified.Load(), 0)
	})
}

func TestRenewalsDueCloseTogetherShareACall(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.hold(lease, renewal)
		r.at(lease / 24)
		r.hold(lease, renewal)
		r.at(time.Second)
		r.hold(lease, renewal)
		r.at(3 * time.Second)
		r.wantCalls(t, 2*time.Second, 3*time.Second)
	})
}

func TestLossIsReportedAtOnceWhenRenewalIsRefused(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.setReply(reply(0, nil))
		r.wantLossAt(t, r.hold(lease, renewal), lease/3)
		r.wantCalls(t, lease/3)
	})
}

func TestLossIsReportedBeforeExpiryWhileRenewalsHang(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.setReply(replyAfter(lease, 1))
		r.wantLossAt(t, r.hold(lease, renewal), usable)
	})
}

// Redis may have renewed the lease at any time after the call left.
func TestRenewalCountsFromWhenItWasSent(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.setReply(replyAfter(lease/12, 1))
		h := r.hold(lease, renewal)
		r.at(lease / 3)
		r.setReply(reply(0, refusal("ERR no")))
		r.wantLossAt(t, h, lease/3+usable)
	})
}

func TestRenewalIsRetriedSoonAfterAnError(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.setReply(reply(0, refusal("ERR no")))
		h := r.hold(lease, renewal)
		r.at(2250 * time.Millisecond)
		r.setReply(reply(1, nil))
		r.at(lease)
		r.wantCalls(t, 2000*time.Millisecond, 2250*time.Millisecond, 2500*time.Millisecond, 4500*time.Millisecond)
		Equal(t, "held", h.Stop(), true)
	})
}

func TestFixedLeaseEndsBeforeExpiry(t *testing.T) {
	for lease, end := range map[time.Duration]time.Duration{time.Second: 900 * time.Millisecond, time.Hour: time.Hour - time.Second} {
		withRig(t, func(t *testing.T, r *rig) {
			r.hold(2*lease, redisx.Op{}) // The next lease must bring the timer forward.
			r.wantLossAt(t, r.hold(lease, redisx.Op{}), end)
			r.wantCalls(t)
		})
	}
}

func TestLeaseCountsFromWhenItWasRequested(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.at(time.Second)
		h := new(holder)
		h.Lease = r.Watch(lease, r.began, redisx.Op{}, func() { h.notified.Add(1) })
		r.wantLossAt(t, h, usable)
	})
}

func TestWithoutOnLostRenewalGoesOnUntilRefused(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.setReply(reply(0, refusal("ERR no")))
		first := r.Watch(lease, r.began, renewal, nil)
		second := r.Watch(lease, r.began, renewal, nil)
		r.at(3 * lease)
		Equal(t, "watched past its expiry", first.Stop(), true)
		r.setReply(reply(0, nil))
		r.at(4 * lease)
		Equal(t, "watched after a refusal", second.Stop(), false)
	})
}

func TestReplyAfterStopIsIgnored(t *testing.T) {
	for n := range int64(2) {
		withRig(t, func(t *testing.T, r *rig) {
			r.setReply(replyAfter(lease/12, n))
			h := r.hold(lease, renewal)
			r.at(lease / 3)
			Equal(t, "held", h.Stop(), true)
			r.at(10 * lease)
			Equal(t, "notified", h.notified.Load(), 0)
			r.wantCalls(t, lease/3)
		})
	}
}

func TestCloseWaitsForRenewalsAndNotifiesNobody(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.setReply(replyAfter(time.Second, 0))
		before := r.hold(lease, renewal)
		r.at(lease / 3)
		r.Close()
		Equal(t, "closed at", monotime.Now().Sub(r.began), lease/3+time.Second)
		after := r.hold(lease, renewal)
		r.at(10 * lease)
		r.wantCalls(t, lease/3)
		Equal(t, "notified", before.notified.Load()+after.notified.Load(), 0)
		Equal(t, "held", before.Stop() || after.Stop(), false)
	})
}

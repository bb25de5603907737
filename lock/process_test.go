package lock_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/testenv/child"
	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/lock"
)

// jobVariable makes the test binary a service instance: it holds "<job> <Redis address>".
const jobVariable = "CORRAL_TEST_JOB"

func runJob(spec string) int {
	job, addr, _ := strings.Cut(spec, " ")
	rdb := redis.NewClient(&redis.Options{Addr: addr, ReadTimeout: time.Minute})
	locks, _ := lock.NewClient(rdb, lock.Options{Timeout: time.Minute})
	work := map[string]func() error{
		"coupon": func() error {
			return locks.Reentrant("coupon").Do(ctx, func(ctx context.Context) error { return claimCoupon(ctx, rdb) })
		},
		"coupon-unlocked": func() error { // Every process reads before any of them writes.
			claimed, _ := rdb.Get(ctx, "claimed").Int()
			for rdb.Incr(ctx, "readers"); rdb.Get(ctx, "readers").Val() != "50"; {
				time.Sleep(5 * time.Millisecond)
			}
			return rdb.Set(ctx, "claimed", claimed+1, 0).Err()
		},
		"sale": func() error {
			sold, err := buy(ctx, locks, rdb, 42)
			if sold {
				rdb.Incr(ctx, "sold")
			}
			return err
		},
	}[job]
	if work == nil {
		return holdAndWriteLate(locks, rdb)
	}
	var results []<-chan error
	for range 10 {
		results = append(results, Go(work))
	}
	var err error
	for _, result := range results {
		err = errors.Join(err, <-result)
	}
	fmt.Println(err)
	return 0
}

func holdAndWriteLate(locks *lock.Client, rdb *redis.Client) int {
	lease, err := locks.Fenced("report").Lock(ctx, lock.FixedLease(time.Second))
	if err != nil {
		return 1
	}
	token, _ := lock.Token(lease.Context(), "report")
	fmt.Println("holding")
	rdb.BLPop(ctx, time.Minute, "go on")
	fmt.Println(saveReport(ctx, rdb, token, "late"))
	return 0
}

func startJob(t *testing.T, r *Redis, job string) (p *child.Process, nextLine func() string) {
	out, in, err := os.Pipe()
	Must(t, err)
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), jobVariable+"="+job+" "+r.Servers[0].Addr)
	cmd.Stdout = in
	p, err = child.Start(cmd)
	Must(t, errors.Join(err, in.Close()))
	t.Cleanup(func() {
		p.Kill()
		_ = out.Close()
	})
	lines := bufio.NewScanner(out)
	return p, func() string { return Receive(t, Go(func() string { lines.Scan(); return lines.Text() })) }
}

// runFleet runs job 50 times at once, in 5 processes.
func runFleet(t *testing.T, r *Redis, job string) {
	var outputs []func() string
	for range 5 {
		_, output := startJob(t, r, job)
		outputs = append(outputs, output)
	}
	for _, output := range outputs {
		Equal(t, "errors", output(), "<nil>")
	}
}

func TestCouponClaimsAcrossProcesses(t *testing.T) {
	t.Parallel()
	for job, want := range map[string]string{"coupon": "50", "coupon-unlocked": "1"} {
		r := Real(t)
		runFleet(t, r, job)
		Equal(t, job, r.Client(t).Get(ctx, "claimed").Val(), want)
	}
}

func TestFlashSaleAcrossProcesses(t *testing.T) {
	t.Parallel()
	r := Real(t)
	rdb := r.Client(t)
	rdb.Set(ctx, "left:42", 20, 0)
	runFleet(t, r, "sale")
	Equal(t, "sold and left", fmt.Sprint(rdb.MGet(ctx, "sold", "left:42").Val()), "[20 0]")
}

func TestPausedHolderIsFencedOff(t *testing.T) {
	t.Parallel()
	r := Real(t)
	rdb := r.Client(t)
	holder, output := startJob(t, r, "paused")
	Equal(t, "holder", output(), "holding")
	Must(t, holder.Pause())

	token, _ := lock.Token(take(t, newNode(t, r, lock.Options{}).Fenced("report")).Context(), "report")
	Equal(t, "the new holder's write", saveReport(ctx, rdb, token, "current"), true)
	rdb.RPush(ctx, "go on", 1)
	Must(t, holder.Resume())
	Equal(t, "the late write", output(), "false")
	Equal(t, "report", rdb.HGet(ctx, "saved", "text").Val(), "current")
}

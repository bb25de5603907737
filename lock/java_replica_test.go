package lock_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/lock"
)

// takeIfFree imitates the acquire of a Java thread that does not hold the lock.
// KEYS  1 the lock
// ARGV  the fields and values of its hash
// Reply 1 if it has taken the lock, or else 0.
var takeIfFree = redis.NewScript(`
if redis.call('HLEN', KEYS[1]) > 0 then return 0 end
redis.call('HSET', KEYS[1], unpack(ARGV))
return redis.call('PEXPIRE', KEYS[1], 30000)`)

// javaTakesATurn locks, works and unlocks as Redisson does: it tries, subscribes on node, and tries
// again at once and after each message.
func (s *subject) javaTakesATurn(node *redis.PubSub, work time.Duration) {
	fields, payload := []any{javaOwner, 1}, "0"
	if s.kind == "write" {
		fields = []any{"mode", "write", javaOwner + ":write", 1}
		payload = "1"
	}
	try := func() bool { return takeIfFree.Run(ctx, s.admin, []string{s.name}, fields...).Val() == int64(1) }
	if !try() {
		Must(s.t, node.Subscribe(ctx, s.channel()))
		for acquired := false; !acquired; acquired = try() {
			_, err := node.ReceiveTimeout(ctx, time.Minute)
			Must(s.t, err)
			time.Sleep(time.Millisecond) // A Java thread wakes later than a local goroutine.
		}
		Must(s.t, node.Unsubscribe(ctx, s.channel()))
	}
	time.Sleep(work)
	unlock := s.admin.TxPipeline()
	unlock.Del(ctx, s.name)
	unlock.Publish(ctx, s.channel(), payload)
	_, err := unlock.Exec(ctx)
	Must(s.t, err)
}

// keepBusy has goroutines on each of several Clients take turns until the test ends, and counts the
// turns.
func (s *subject) keepBusy(clients, goroutines int, work time.Duration) *atomic.Int64 {
	var turns atomic.Int64
	var workers sync.WaitGroup
	running, stop := context.WithCancel(ctx)
	for range clients {
		_, m := s.node(lock.Options{})
		for range goroutines {
			workers.Go(func() {
				for running.Err() == nil {
					_ = m.Do(running, func(context.Context) error {
						turns.Add(1)
						time.Sleep(work)
						return nil
					})
				}
			})
		}
	}
	s.t.Cleanup(func() {
		stop()
		workers.Wait()
	})
	Eventually(s.t, "the goroutines are at work", func() bool { return turns.Load() > 10 })
	return &turns
}

func TestJavaWaiterOnAReplicaGetsItsShare(t *testing.T) {
	const work, javaTurns = 5 * time.Millisecond, 20
	r := Replicated(t)
	for name, c := range map[string]struct {
		kind                string
		clients, goroutines int
		javaWork            time.Duration
	}{
		"many goroutines":                {"reentrant", 1, 8, work},
		"writers":                        {"write", 1, 8, work},
		"two Clients":                    {"fenced", 2, 4, work},
		"two Clients, and Java is quick": {"reentrant", 2, 4, 0},
		"one goroutine":                  {"reentrant", 1, 1, work},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSubject(t, r, c.kind)
			replica := r.Servers[1].Admin.Subscribe(ctx)
			defer replica.Close()
			goTurns := s.keepBusy(c.clients, c.goroutines, work)
			Eventually(t, "Java has about as many turns as each Client", func() bool {
				before := goTurns.Load()
				for range javaTurns {
					s.javaTakesATurn(replica, c.javaWork)
					time.Sleep(work / 2) // This makes Java wait for each turn, and not just keep the lock.
					if goTurns.Load()-before > int64(c.clients*javaTurns*3/2) {
						return false
					}
				}
				return true
			})
		})
	}
}

// An unsigned release would be taken for Java's, and make every other Client pause.
func TestEveryReleaseIsSignedWhereJavaCanBeUncounted(t *testing.T) {
	r := Replicated(t)
	for _, kind := range []string{"reentrant", "fenced", "write"} {
		s := newSubject(t, r, kind)
		n, m := s.node(lock.Options{})
		received := s.admin.PSubscribe(ctx, s.channel()+"*")
		_, err := received.Receive(ctx)
		Must(t, err)
		isSigned := func(what string) {
			t.Helper()
			Equal(t, kind+", "+what+": the first message", Receive(t, received.Channel()).Channel, s.channel()+":corral")
			Equal(t, kind+", "+what+": the second", Receive(t, received.Channel()).Channel, s.channel())
		}
		Must(t, take(t, m).Unlock(ctx))
		isSigned("Unlock")
		if kind == "write" {
			Must(t, take(t, n.read(s.name)).Unlock(ctx))
			isSigned("a reader's Unlock")
		}
		take(t, m)
		_, err = m.ForceUnlock(ctx)
		Must(t, err)
		isSigned("ForceUnlock")
		Must(t, received.Close())
	}
}

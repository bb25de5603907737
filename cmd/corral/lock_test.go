package main

import (
	"io"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/lock"
)

const javaOwner = "8d2f1c9e-0b7a-4e55-9c3d-1a2b3c4d5e6f:17"

func (s *site) lockAsJava(name, owner string) {
	s.rdb.Del(ctx, name)
	Must(s, s.rdb.HSet(ctx, name, owner, 2).Err())
	Must(s, s.rdb.Expire(ctx, name, time.Minute).Err())
}

func TestEachKindIsShownAndForced(t *testing.T) {
	t.Parallel()
	s := newSite(t, Real(t))
	c := s.locks("web-1")
	read, _ := c.ReadWrite("l-read")
	_, write := c.ReadWrite("l-write")
	for kind, m := range map[string]*lock.Mutex{
		"simple": c.Simple("l-simple"), "reentrant": c.Reentrant("l-reentrant"), "fenced": c.Fenced("l-fenced"),
		"read": read, "write": write,
	} {
		_, err := m.Lock(ctx)
		Must(t, err)
		s.awaitLock("l-"+kind, " "+kind+"\n", "web-1")
		s.run("unlock", "-yes", "-json", "l-"+kind).expect(0, `"freed":true`, `"instance":"web-1"`)
		s.run("lock", "l-"+kind).expect(0, "free")
	}
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func TestUnlockAsksForConfirmation(t *testing.T) {
	t.Parallel()
	s := newSite(t, Real(t))
	s.lockAsJava("job", javaOwner)
	for _, answer := range []string{"", "\n", "n\ny\n", "yesterday\n"} {
		s.pipe(answer, "unlock", "job").expect(1, "Java ("+javaOwner+"), 2 holds", "[y/N]", "left as it is")
	}
	slow := readerFunc(func(p []byte) (int, error) {
		s.lockAsJava("job", javaOwner+"0")
		return copy(p, "y\n"), io.EOF
	})
	corral(t, s.url, slow, "unlock", "job").expect(1, "new holder")

	waiter := s.rdb.Subscribe(ctx, "redisson_lock__channel:{job}")
	defer waiter.Close()
	_, err := waiter.Receive(ctx)
	Must(t, err)
	s.pipe("Y\r\n", "unlock", "job").expect(0, "1 client listening", "unlocked")
	Equal(t, "Java's wake-up", Receive(t, waiter.Channel()).Payload, "0")
}

func TestUnlockClearsADeadJavaWaiter(t *testing.T) {
	t.Parallel()
	s := newSite(t, Real(t))
	const queue, deadlines = "redisson_lock_queue:{job}", "redisson_lock_timeout:{job}"
	for outcome, held := range map[string]bool{"unlocked": true, "nobody had it": false} {
		if held {
			s.lockAsJava("job", javaOwner+"0")
		}
		deadline := float64(time.Now().Add(330 * time.Second).UnixMilli())
		Must(t, s.rdb.ZAdd(ctx, deadlines, redis.Z{Member: javaOwner, Score: deadline}).Err())
		Must(t, s.rdb.RPush(ctx, queue, javaOwner).Err())
		waiter := s.locks("web-1").Fair("job").LockAsync(ctx)
		s.awaitLock("job", "web-1")

		s.pipe("n\n", "unlock", "job").expect(1, "[y/N]", "left as it is")
		Equal(t, "waiters after a no", s.rdb.LLen(ctx, queue).Val(), 2)
		s.run("unlock", "-yes", "job").expect(0, outcome, "Java waiters that seem dead")
		result := Receive(t, waiter)
		Must(t, result.Err)
		Must(t, result.Lease.Unlock(ctx))
	}
	s.run("unlock", "job").expect(0, "nobody had it").lacks("queue")
}

func TestUnlockDoesNotDeleteDataUnconfirmed(t *testing.T) {
	t.Parallel()
	s := newSite(t, Real(t))
	Must(t, s.rdb.LPush(ctx, "list", "x").Err())
	Must(t, s.rdb.Set(ctx, "session", "private", time.Minute).Err())
	s.run("unlock", "-yes", "list").expect(1, "not a lock")
	s.run("unlock", "-yes", "session").expect(1, "may be data")
	Equal(t, "keys", s.rdb.Exists(ctx, "list", "session").Val(), 2)
	s.pipe("y", "unlock", "session").expect(0, "or data", "unlocked").lacks("private")
}

package lock_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/lock"
)

func (s *subject) left() time.Duration { return s.admin.PTTL(ctx, s.name).Val() }

// commandsDuring counts the commands that the subject's own server runs, including in scripts.
func (s *subject) commandsDuring(work func()) int {
	total := func() (n int) {
		_, _ = fmt.Sscan(s.redis.Servers[0].Info(ctx, "total_commands_processed"), &n)
		return n
	}
	before := total()
	work()
	return total() - before
}

func (s *subject) javaReads() (marker string) {
	marker = "{" + s.name + "}:" + javaOwner + ":rwlock_timeout:1"
	s.javaHolds("mode", "read", javaOwner, 1)
	Must(s.t, s.admin.Set(ctx, marker, 1, time.Hour).Err())
	return marker
}

func TestReadLeaseOutlastsAJavaReadersRenewal(t *testing.T) {
	EachTopology(t, func(t *testing.T, r *Redis) {
		for _, option := range []lock.Option{lock.FixedLease(time.Hour), lock.HoldAtLeast(time.Hour)} {
			s := newSubject(t, r, "write")
			n := newNode(t, r, lock.Options{Lease: 3 * time.Second})
			lease := take(t, n.read(s.name), option)
			s.admin.PExpire(ctx, s.name, time.Minute)
			Eventually(t, "the lock lasts as long as the hold", func() bool { return s.left() > 59*time.Minute })
			Equal(t, "and no longer", s.left() <= time.Hour, true)

			n.net.Reset(faultnet.All)
			Receive(t, lease.Context().Done())
			is(t, context.Cause(lease.Context()), lock.ErrLost)
		}
	})
}

func (s *subject) awaitWriter(read *lock.Mutex) {
	s.t.Helper()
	Eventually(s.t, "new readers give way", func() bool {
		ran, err := read.TryDo(ctx, func(context.Context) error { return nil })
		Must(s.t, err)
		return !ran
	})
}

func TestReadersGiveWayToAWriter(t *testing.T) {
	EachTopology(t, func(t *testing.T, r *Redis) {
		s := newSubject(t, r, "write")
		read := newNode(t, r, lock.Options{}).read(s.name)
		reader := take(t, read)
		waiting, giveUp := context.WithCancel(ctx)
		first := s.mutex().LockAsync(waiting)
		s.awaitWriter(read)
		again, err := read.TryLock(reader.Context())
		Must(t, err)
		Must(t, again.Unlock(ctx))
		giveUp()
		is(t, Receive(t, first).Err, context.Canceled)
		wanted := s.key("corral_lock_wanted") + ":" + s.name
		Eventually(t, "the writer has withdrawn", func() bool { return s.admin.Exists(ctx, wanted).Val() == 0 })

		n, write := s.node(lock.Options{})
		second := write.LockAsync(ctx)
		s.awaitWriter(read)
		Must(t, take(t, read).Unlock(ctx)) // A nested read that is no re-entry gives way only briefly.
		Must(t, reader.Unlock(ctx))
		writer := acquired(t, second)

		s.mutex().LockAsync(ctx)
		_, err = n.read(s.name).TryLock(writer.Context())
		Must(t, err)
	})
}

func TestReaderThatAsksToWriteKeepsNobodyOut(t *testing.T) {
	t.Parallel()
	s := newSubject(t, Start(t), "write")
	n, write := s.node(lock.Options{})
	write.LockAsync(take(t, n.read(s.name)).Context())
	s.awaitListeners(s.channel())
	_, err := n.read(s.name).TryLock(ctx)
	Must(t, err)
}

func TestReadersCostLittleWhenThereAreMany(t *testing.T) {
	t.Parallel()
	const readers = 400
	for _, withJava := range []bool{false, true} {
		s := newSubject(t, Real(t), "write")
		read := newNode(t, s.redis, lock.Options{Lease: 10 * time.Minute}).read(s.name)
		if withJava {
			s.javaReads()
		}
		commands := s.commandsDuring(func() {
			var leases []*lock.Lease
			for range readers {
				leases = append(leases, take(t, read))
			}
			for i := range leases {
				Must(t, leases[i*7%readers].Unlock(ctx))
			}
		})
		t.Logf("%d commands a reader", commands/readers)
		Equal(t, "40 commands a reader at most", commands <= 40*readers, true)
		Equal(t, "held", s.exists(), withJava)
	}
}

func TestForcedReadersAreNotMistakenForJavas(t *testing.T) {
	t.Parallel()
	s := newSubject(t, Start(t), "write")
	read := newNode(t, s.redis, lock.Options{Lease: time.Minute}).read(s.name)
	take(t, read)
	s.admin.Del(ctx, s.name) // Java's forceUnlock does this.
	s.javaReads()
	Must(t, take(t, read, lock.FixedLease(2*time.Hour)).Unlock(ctx))
	Equal(t, "the lock lasts as long as Java's hold", s.left().Round(10*time.Minute), time.Hour)
}

func TestHoldAtLeastInEveryOrderOfRelease(t *testing.T) {
	minute := lock.HoldAtLeast(time.Minute)
	both := func(t *testing.T, read, write *lock.Mutex, forRead, forWrite lock.Option) (reader, writer *lock.Lease) {
		writer = take(t, write, forWrite)
		reader, err := read.Lock(writer.Context(), forRead)
		Must(t, err)
		return reader, writer
	}
	pairs := map[string]func(t *testing.T, read, write *lock.Mutex) (a, b *lock.Lease){
		"two readers": func(t *testing.T, read, _ *lock.Mutex) (a, b *lock.Lease) {
			return take(t, read, minute), take(t, read)
		},
		"kept reader": func(t *testing.T, read, write *lock.Mutex) (a, b *lock.Lease) {
			return both(t, read, write, minute, nil)
		},
		"kept writer": func(t *testing.T, read, write *lock.Mutex) (a, b *lock.Lease) {
			return both(t, read, write, nil, minute)
		},
		"kept re-entry": func(t *testing.T, _, write *lock.Mutex) (a, b *lock.Lease) { return both(t, write, write, minute, nil) },
	}
	EachTopology(t, func(t *testing.T, r *Redis) {
		for name, hold := range pairs {
			for _, swap := range []bool{false, true} {
				s := newSubject(t, r, "write")
				read, write := newNode(t, r, lock.Options{Lease: time.Hour}).ReadWrite(s.name)
				first, last := hold(t, read, write)
				if swap {
					first, last = last, first
				}
				Must(t, first.Unlock(ctx))
				Equal(t, name+": kept for the one that holds", s.left() > 59*time.Minute, true)
				java := s.admin.Subscribe(ctx, s.channel())
				_, err := java.Receive(ctx)
				Must(t, err)
				Must(t, last.Unlock(ctx))
				Equal(t, name+": kept for the minute", s.left() > 30*time.Second && s.left() <= time.Minute+time.Second, true)
				Receive(t, java.Channel())
				Must(t, java.Close())
			}
		}
	})
}

func TestEndOfHoldAtLeastIsAnnounced(t *testing.T) {
	t.Parallel()
	s := newSubject(t, Real(t), "write")
	n := newNode(t, s.redis, lock.Options{})
	s.javaReads()
	// Five keys mean that no markers of other readers were added.
	cleanup := n.net.HoldRequest(func(args []string) bool { return operation("cleanup")(args) && args[2] == "5" })
	Must(t, take(t, n.read(s.name), lock.HoldAtLeast(time.Second)).Unlock(ctx))
	Receive(t, cleanup.Reached())
	s.admin.Del(ctx, s.name) // Java's reader has left meanwhile, and the lock has expired.
	received := s.javaListens(s.channel())
	cleanup.Release()
	received("1")
}

func TestKeptWriterMakesWayForReaders(t *testing.T) {
	t.Parallel()
	s := newSubject(t, Real(t), "write")
	n, write := s.node(lock.Options{Lease: 10 * time.Hour, Timeout: time.Hour})
	writer := take(t, write, lock.HoldAtLeast(time.Second))
	_, err := n.read(s.name).Lock(writer.Context())
	Must(t, err)
	n.net.HoldRequest(operation("cleanup")) // The next reader must notice the expiry itself.
	Must(t, writer.Unlock(ctx))
	take(t, newNode(t, s.redis, lock.Options{}).read(s.name))
}

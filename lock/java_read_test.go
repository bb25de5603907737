package lock_test

import (
	"testing"
	"time"

	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/lock"
)

// markers returns the marker of each reader. None of them has re-entered.
func (s *subject) markers() (keys []string) {
	for _, field := range s.admin.HKeys(ctx, s.name).Val() {
		if field != "mode" {
			keys = append(keys, "{"+s.name+"}:"+field+":rwlock_timeout:1")
		}
	}
	return keys
}

// oldJavaReaderPasses does what a reader of Redisson 4.3 or older does that renews once and
// unlocks. It leaves Java's lease on the lock, and on the marker of every other reader.
func (s *subject) oldJavaReaderPasses(lease time.Duration) {
	renewal := s.admin.TxPipeline()
	for _, key := range append(s.markers(), s.name) {
		renewal.PExpire(ctx, key, lease)
	}
	_, err := renewal.Exec(ctx)
	Must(s.t, err)
}

// readHoldLeft returns how long a Java writer would be kept out if a Java reader unlocked now.
func (s *subject) readHoldLeft() time.Duration {
	var longest time.Duration
	for _, marker := range s.markers() {
		longest = max(longest, s.admin.PTTL(ctx, marker).Val())
	}
	return min(longest, s.left())
}

func TestReadHoldOutlastsAnOldJavaReadersRenewal(t *testing.T) {
	for name, hold := range map[string]func(*testing.T, *lock.Mutex){
		"fixed":    func(t *testing.T, read *lock.Mutex) { take(t, read, lock.FixedLease(time.Hour)) },
		"at least": func(t *testing.T, read *lock.Mutex) { take(t, read, lock.HoldAtLeast(time.Hour)) },
		"unlocked": func(t *testing.T, read *lock.Mutex) {
			Must(t, take(t, read, lock.HoldAtLeast(time.Hour)).Unlock(ctx))
		},
	} {
		t.Run(name, func(t *testing.T) {
			EachTopology(t, func(t *testing.T, r *Redis) {
				s := newSubject(t, r, "write")
				hold(t, newNode(t, r, lock.Options{Lease: 3 * time.Second}).read(s.name))
				for range 2 {
					s.oldJavaReaderPasses(time.Minute)
					Eventually(t, "the hold is restored", func() bool { return s.readHoldLeft() > 58*time.Minute })
					Equal(t, "and no longer", s.readHoldLeft() <= time.Hour+time.Second, true)
				}
			})
		})
	}
}

func TestReaderWithALongLeaseRestoresItWithinJavas(t *testing.T) {
	t.Parallel()
	s := newSubject(t, Real(t), "write")
	take(t, newNode(t, s.redis, lock.Options{Lease: time.Hour}).read(s.name))
	s.oldJavaReaderPasses(30 * time.Second)
	Eventually(t, "the hold is restored", func() bool { return s.readHoldLeft() > 58*time.Minute })
}

func TestReadHoldOutlastsItsMarker(t *testing.T) {
	t.Parallel()
	s := newSubject(t, Real(t), "write")
	lease := take(t, newNode(t, s.redis, lock.Options{Lease: 3 * time.Second}).read(s.name), lock.FixedLease(time.Hour))
	s.admin.Del(ctx, s.markers()...)
	Eventually(t, "the marker is back", func() bool { return s.readHoldLeft() > 58*time.Minute })
	s.admin.Del(ctx, s.markers()...)
	Must(t, lease.Unlock(ctx))
}

func TestJavaRenewalDoesNotLengthenAFixedReadHold(t *testing.T) {
	t.Parallel()
	s := newSubject(t, Real(t), "write")
	take(t, newNode(t, s.redis, lock.Options{Lease: 3 * time.Second}).read(s.name), lock.FixedLease(time.Minute))
	s.oldJavaReaderPasses(time.Hour)
	Eventually(t, "the hold has its own end", func() bool { return s.readHoldLeft() <= time.Minute })
}

func TestShortReaderKeepsTheRecordOfALongOne(t *testing.T) {
	t.Parallel()
	s := newSubject(t, Real(t), "write")
	long := newNode(t, s.redis, lock.Options{})
	long.net.HoldRequest(faultnet.Script("renew_locks"))
	take(t, long.read(s.name), lock.FixedLease(time.Hour))
	s.oldJavaReaderPasses(30 * time.Second)
	take(t, newNode(t, s.redis, lock.Options{}).read(s.name))
	ends := s.key("corral_lock_ends") + ":" + s.name
	Equal(t, "the record lasts", s.admin.PTTL(ctx, ends).Val() > 58*time.Minute, true)
}

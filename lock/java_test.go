package lock_test

import (
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/lock"
)

// These tests imitate Redisson: they do to Redis, command by command, what its
// scripts do, and spell out its keys, fields, channels and payloads.

const javaOwner = "0b7e1c1e-6a53-4f0e-9d0b-2f6c7a1d9e11:57"

func (s *subject) key(prefix string) string { return prefix + ":{" + s.name + "}" }

func (s *subject) channel() string {
	if s.kind == "write" {
		return s.key("redisson_rwlock")
	}
	return s.key("redisson_lock__channel")
}

// ways returns the kinds of pub/sub that Java may be using: "" for plain, "s" for sharded.
func (s *subject) ways() []string {
	if _, cluster := s.admin.(*redis.ClusterClient); cluster && s.redis.Servers[0].Admin.PubSubShardNumSub(ctx).Err() == nil {
		return []string{"", "s"}
	}
	return []string{""}
}

// awaitListeners returns once somebody listens on channel in every way, where it is now published.
func (s *subject) awaitListeners(channel string) {
	s.t.Helper()
	Eventually(s.t, "a waiter listens", func() bool {
		if _, cluster := s.admin.(*redis.ClusterClient); !cluster {
			return s.admin.PubSubNumSub(ctx, channel).Val()[channel] > 0
		}
		var plain, sharded int64
		for _, server := range s.redis.Servers {
			plain += server.Admin.PubSubNumSub(ctx, channel).Val()[channel]
			sharded += server.Admin.PubSubShardNumSub(ctx, channel).Val()[channel]
		}
		return plain > 0 && (sharded > 0 || len(s.ways()) == 1)
	})
}

// javaListens subscribes in every way, and returns a function that checks the next messages.
func (s *subject) javaListens(channel string) (received func(payload string)) {
	var subs []*redis.PubSub
	for _, way := range s.ways() {
		subscribe := s.admin.Subscribe
		if way == "s" {
			subscribe = s.admin.SSubscribe
		}
		sub := subscribe(ctx, channel)
		s.t.Cleanup(func() { _ = sub.Close() })
		_, err := sub.Receive(ctx)
		Must(s.t, err)
		subs = append(subs, sub)
	}
	return func(payload string) {
		s.t.Helper()
		for _, sub := range subs {
			Equal(s.t, "payload", Receive(s.t, sub.Channel()).Payload, payload)
		}
	}
}

func (s *subject) javaHolds(fields ...any) {
	Must(s.t, s.admin.HSet(ctx, s.name, fields...).Err())
	Must(s.t, s.admin.PExpire(ctx, s.name, time.Hour).Err())
}

func (s *subject) javaPublishes(way, channel, payload string) {
	publish := s.admin.Publish
	if way == "s" {
		publish = s.admin.SPublish
	}
	Must(s.t, publish(ctx, channel, payload).Err())
}

func TestJavaAndGoExcludeAndWakeEachOther(t *testing.T) {
	EachTopology(t, func(t *testing.T, r *Redis) {
		for _, kind := range []string{"reentrant", "fenced", "write"} {
			for _, way := range newSubject(t, r, kind).ways() {
				s := newSubject(t, r, kind)
				fields, payload := []any{javaOwner, 2}, "0"
				if kind == "write" {
					fields = []any{"mode", "write", javaOwner + ":write", 1}
					payload = "1"
				}
				s.javaHolds(fields...)
				s.admin.Set(ctx, s.key("redisson_lock_token"), "9007199254740993", 0)
				m := s.mutex()
				busy(t, ctx, m)
				waiter := m.LockAsync(ctx)
				s.awaitListeners(s.channel())
				s.admin.Del(ctx, s.name)
				s.javaPublishes(way, s.channel(), payload)
				lease := acquired(t, waiter)

				hash := s.admin.HGetAll(ctx, s.name).Val()
				Equal(t, "fields", len(hash), len(fields)/2)
				for field, value := range hash {
					ok := field == "mode" && value == "write" || value == "1" && strings.HasSuffix(field, ":write") == (kind == "write")
					Equal(t, field+"="+value, ok, true)
				}
				Equal(t, "has a TTL", s.admin.PTTL(ctx, s.name).Val() > 0, true)
				if token, ok := lock.Token(lease.Context(), s.name); ok || kind == "fenced" {
					Equal(t, "token", token, 9007199254740994)
				}
				Must(t, lease.Unlock(ctx))

				s = newSubject(t, r, kind)
				received := s.javaListens(s.channel())
				Must(t, take(t, s.mutex()).Unlock(ctx))
				received(payload)
			}
		}
	})
}

func TestNameWithAHashTagKeepsIt(t *testing.T) {
	EachTopology(t, func(t *testing.T, r *Redis) {
		s := newSubject(t, r, "reentrant")
		s.name = "x{" + s.name + "}y"
		received := s.javaListens("redisson_lock__channel:" + s.name)
		Must(t, take(t, s.mutex()).Unlock(ctx))
		received("0")
	})
}

func TestReadersShareWithJava(t *testing.T) {
	EachTopology(t, func(t *testing.T, r *Redis) {
		s := newSubject(t, r, "write")
		n := newNode(t, r, lock.Options{})
		marker := func(owner, count string) string { return "{" + s.name + "}:" + owner + ":rwlock_timeout:" + count }
		s.javaHolds("mode", "read", javaOwner, 2)
		s.admin.Set(ctx, marker(javaOwner, "2"), 1, 10*time.Minute)

		lease := take(t, n.read(s.name))
		for _, field := range s.admin.HKeys(ctx, s.name).Val() {
			if field != "mode" && field != javaOwner {
				Equal(t, "Go's marker", s.admin.PTTL(ctx, marker(field, "1")).Val() > 0, true)
			}
		}
		Must(t, lease.Unlock(ctx))
		left := s.admin.PTTL(ctx, s.name).Val()
		Equal(t, "the hash lasts as long as Java's marker", left > 9*time.Minute && left <= 10*time.Minute, true)

		lease = take(t, n.read(s.name))
		s.admin.HDel(ctx, s.name, javaOwner)
		received := s.javaListens(s.channel())
		Must(t, lease.Unlock(ctx))
		received("0")
		Equal(t, "left in Redis", s.exists(), false)
	})
}

func TestFairQueueIsSharedWithJava(t *testing.T) {
	EachTopology(t, func(t *testing.T, r *Redis) {
		const allowance = 300_000
		s := newSubject(t, r, "fair")
		queue := s.key("redisson_lock_queue")
		deadlines := s.key("redisson_lock_timeout")
		now := func() float64 { return float64(time.Now().UnixMilli()) }
		lease := take(t, s.mutex())
		s.admin.RPush(ctx, queue, javaOwner)
		s.admin.ZAdd(ctx, deadlines, redis.Z{Member: javaOwner, Score: now() + allowance})
		joined := now()
		waiter := s.mutex().LockAsync(ctx)
		s.awaitQueue(2)
		goOwner := s.admin.LIndex(ctx, queue, 1).Val()
		Equal(t, "Go's deadline survives Java's turn", s.admin.ZScore(ctx, deadlines, goOwner).Val()-allowance > joined, true)

		received := s.javaListens(s.channel() + ":" + javaOwner)
		Must(t, lease.Unlock(ctx))
		received("0")
		busy(t, ctx, s.mutex())
		s.javaHolds(javaOwner, 1)
		s.admin.LPop(ctx, queue)
		s.admin.ZRem(ctx, deadlines, javaOwner)
		Eventually(t, "Java could drop a dead Go waiter within seconds", func() bool {
			return s.admin.ZScore(ctx, deadlines, goOwner).Val() < now()+10_000
		})

		s.awaitListeners(s.channel() + ":" + goOwner)
		s.admin.Del(ctx, s.name)
		s.javaPublishes("", s.channel()+":"+goOwner, "0")
		acquired(t, waiter)
		Equal(t, "queue keys left", s.admin.Exists(ctx, queue, deadlines).Val(), 0)
	})
}

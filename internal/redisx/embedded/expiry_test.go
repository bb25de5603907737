package embedded

import (
	"errors"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
)

// startWithKeys returns a Server that holds n keys with no TTL, and a client of it.
func startWithKeys(t *testing.T, n int) (*Server, *redis.Client) {
	server := NewServer()
	t.Cleanup(server.Close)
	for i := range n {
		if err := server.Set(strconv.Itoa(i), ""); err != nil {
			t.Fatal(err)
		}
	}
	rdb := NewClient(server.Connect)
	t.Cleanup(func() { _ = rdb.Close() })
	return server, rdb
}

func TestTTLsAreExactInVirtualTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, rdb := startWithKeys(t, 1000)
		time.Sleep(time.Hour)
		rdb.Set(t.Context(), "k", "v", time.Second)

		time.Sleep(time.Second - time.Nanosecond)
		if err := rdb.Get(t.Context(), "k").Err(); err != nil {
			t.Fatalf("just before the TTL ends: %v", err)
		}
		time.Sleep(time.Nanosecond)
		if err := rdb.Get(t.Context(), "k").Err(); !errors.Is(err, redis.Nil) {
			t.Fatalf("when the TTL ends: got error %v, want redis.Nil", err)
		}
	})
}

func TestKeysExpireInRealTime(t *testing.T) {
	const keys = 1000
	_, rdb := startWithKeys(t, keys)
	if err := rdb.Set(t.Context(), "k", "v", time.Millisecond).Err(); err != nil {
		t.Fatal(err)
	}
	time.Sleep(time.Millisecond + (keys+1)*maxPausePerKey)
	if err := rdb.Get(t.Context(), "k").Err(); !errors.Is(err, redis.Nil) {
		t.Fatalf("after the TTL and the longest pause: got error %v, want redis.Nil", err)
	}
}

func TestCommandsDoNotSweepDuringAPause(t *testing.T) {
	server, rdb := startWithKeys(t, 1000)
	server.expiry.sweepIfDue()
	if !server.expiry.nextSweep.After(server.expiry.lastSweep) {
		t.Fatal("no pause follows a sweep in real time")
	}

	server.expiry.nextSweep = time.Now().Add(time.Hour)
	rdb.Set(t.Context(), "k", "v", time.Minute)
	time.Sleep(2 * time.Millisecond)
	if left := rdb.PTTL(t.Context(), "k").Val(); left != time.Minute {
		t.Fatalf("the TTL went down to %v during the pause", left)
	}
}

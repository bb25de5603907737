package cache_test

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/cache"
	. "github.com/corral/corral/internal/testenv/redistest"
)

func TestWrongSettingsAreNamed(t *testing.T) {
	client := cache.NewLocalClient()
	defer client.Close()
	for want, opts := range map[string]options{
		"TTLFunc": {}, "TTL is -1ns": {TTL: -1}, "Jitter": {TTL: time.Hour, Jitter: 1}, "MaxLag": {TTL: time.Hour, MaxLag: 5},
		"Shared and Clone": {TTL: time.Hour, Shared: true, Clone: cache.DeepCopy[int]},
		"MaxBatch":         {TTL: time.Hour, MaxBatch: -1}, "LockLease": {TTL: time.Hour, LockLease: -1},
	} {
		_, err := cache.New(client, "c", opts)
		wantErrorText(t, err, want)
	}
	_, err := cache.New(client, "a:b", options{TTL: time.Hour})
	wantErrorText(t, err, "name")
	_, err = cache.New(client, "c", cache.Options[float64, int]{TTL: time.Hour})
	wantErrorText(t, err, "KeyFunc")
	_, err = cache.New(client, "c", cache.Options[int, struct{ Callback func() }]{TTL: time.Hour})
	wantErrorText(t, err, "Callback")
	_, err = cache.New(client, "c", options{TTL: time.Hour})
	Must(t, err)
	_, err = cache.New(client, "c", options{TTL: time.Hour})
	wantErrorText(t, err, "already")

	_, err = cache.NewClient((*redis.Client)(nil), cache.ClientOptions{})
	wantErrorText(t, err, "nil")
	ring := redis.NewRing(&redis.RingOptions{})
	defer ring.Close()
	_, err = cache.NewClient(ring, cache.ClientOptions{})
	wantErrorText(t, err, "Ring")
	_, err = cache.NewClient(ring, cache.ClientOptions{Prefix: "{a}"})
	wantErrorText(t, err, "Prefix")
}

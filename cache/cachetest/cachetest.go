// Package cachetest gives a test several instances of a service that share one Redis.
// That Redis is miniredis, inside the test's process: it needs no server and no port.
package cachetest

import (
	"fmt"
	"io"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/redisx/embedded"
)

// timeout is long, so that a busy machine or the race detector is not mistaken for an outage.
const timeout = 10 * time.Second

// Fleet returns n Clients, each with an L1 of its own, over a new and empty Redis. Their
// instance names are "instance-0" and so on, and they log to t. Everything is closed when t ends.
//
// Inside [testing/synctest.Test], call it with the bubble's t. TTLs then pass in virtual time,
// and [testing/synctest.Wait] lets a write reach the other instances. Outside a bubble, or
// among 32 instances or more, that may take up to MaxLag, unless the cache is Strict.
//
// The embedded Redis runs scripts far more slowly than a real one. Even idle instances poll it, so
// an hour of virtual time costs up to a second of CPU for each. Outside a bubble, a key may leave
// Redis early or late by up to 1 ms for every 100 keys that Redis holds.
func Fleet(t testing.TB, n int) []*cache.Client {
	t.Helper()
	if n < 1 {
		t.Fatalf("cachetest: a Fleet needs at least one instance, and n is %d", n)
	}
	log := &testLog{out: t.Output()}
	t.Cleanup(log.end)
	server := embedded.NewServer()
	t.Cleanup(server.Close)

	clients := make([]*cache.Client, n)
	for i := range clients {
		rdb := embedded.NewClient(server.Connect)
		name := fmt.Sprint("instance-", i)
		t.Cleanup(func() { _ = rdb.Close() })
		logger := slog.New(slog.NewTextHandler(log, nil)).With("instance", name)
		client, err := cache.NewClient(rdb, cache.ClientOptions{Instance: name, Timeout: timeout, Logger: logger})
		if err != nil {
			t.Fatalf("cachetest: %v", err)
		}
		t.Cleanup(func() { _ = client.Close() })
		clients[i] = client
	}
	return clients
}

// A testLog writes to a test's output until the test ends. A loader can outlive the test, and a
// write to a finished test would panic.
type testLog struct {
	mu  sync.Mutex
	out io.Writer
}

func (l *testLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.out.Write(p)
}

func (l *testLog) end() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.out = io.Discard
}

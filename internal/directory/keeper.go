package directory

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/wake"
)

const (
	firstPause   = 5 * time.Millisecond
	rewriteAfter = time.Minute // the hash may have been evicted
	namesPerCall = 256
)

var hsetCall = &link.Call{Command: "hset"}

// Config describes a Client to its Keeper.
type Config struct {
	Redis   redis.UniversalClient
	Link    *link.Link
	Hub     *wake.Hub
	Prefix  string
	Timeout time.Duration
	Names   func() []string // of the caches that are open
}

// A Keeper lists a Client's caches in the hash, in the background, once it knows that SCAN cannot
// find them. Anywhere else it sends nothing. It is safe for concurrent use.
type Keeper struct {
	Config

	mu      sync.Mutex
	timer   *time.Timer // nil until a cache is opened
	pause   time.Duration
	stopped bool

	looking       sync.Mutex
	tried, noScan bool
	listed        map[string]bool
	rewritten     time.Time
}

// Opened says that there is a new cache.
func (k *Keeper) Opened() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if _, cluster := k.Redis.(*redis.ClusterClient); cluster || k.stopped || k.pause == firstPause {
		return
	}
	if k.pause = firstPause; k.timer == nil {
		k.timer = time.AfterFunc(k.pause, k.look)
	} else {
		k.timer.Reset(k.pause)
	}
}

// Close stops the Keeper.
func (k *Keeper) Close() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.stopped = true; k.timer != nil {
		k.timer.Stop()
	}
}

// look runs after pauses that grow, since the Link takes a while to learn what the endpoint is.
func (k *Keeper) look() {
	k.mu.Lock()
	stopped := k.stopped
	if k.pause = min(2*k.pause, rewriteAfter); !stopped {
		k.timer.Reset(k.pause)
	}
	k.mu.Unlock()
	if stopped || !k.looking.TryLock() {
		return
	}
	defer k.looking.Unlock()
	if k.Link.Reachable() && (k.Link.HidesShards() || k.lacksScan()) {
		k.list()
	}
}

// lacksScan tries SCAN only where a refused subscription suggests a proxy: elsewhere an ACL would log each try.
func (k *Keeper) lacksScan() bool {
	if !k.tried && k.Hub.Refused() {
		ctx, cancel := context.WithTimeout(context.Background(), k.Timeout)
		defer cancel()
		err := link.WithDeadlines(k.Redis, k.Timeout).Scan(ctx, 0, Key(globEscaper.Replace(k.Prefix)), 1).Err()
		k.tried, k.noScan = err == nil || isRefusal(err), isRefusal(err) && !redis.IsPermissionError(err)
	}
	return k.noScan
}

func (k *Keeper) list() {
	if time.Since(k.rewritten) >= rewriteAfter {
		k.listed, k.rewritten = make(map[string]bool), time.Now()
	}
	unlisted := slices.DeleteFunc(k.Names(), func(name string) bool { return k.listed[name] })
	for names := range slices.Chunk(unlisted, namesPerCall) {
		op := link.Op{Call: hsetCall, Keys: []string{Key(k.Prefix)}}
		for _, name := range names {
			op.Args = append(op.Args, name, "")
		}
		if k.Link.Do(&op); link.IsPassing(op.Err) {
			return
		}
		for _, name := range names { // a refusal is not worth trying again sooner
			k.listed[name] = true
		}
	}
}

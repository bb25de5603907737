package endpoints

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/lock"
)

// lease is short enough for a test to outlast, and long enough for a busy machine to renew.
const lease = 2 * time.Second

var promises = map[string]func(*fleet){
	"one load":             checkOneLoad,
	"a write beats a load": checkWriteBeatsLoad,
	"writes reach others":  checkWrites,
	"after a run of hits":  checkRunOfHits,
	"derived values":       checkDerivedValues,
	"late sources":         checkLateSources,
	"MaxFleetLoads":        checkFleetLoads,
	"locks":                checkLocks,
	"readers":              checkReaders,
}

func checkOneLoad(f *fleet) {
	slow := func(ctx context.Context, keys []string) (map[string]int, error) {
		time.Sleep(lease + lease/4)
		return f.loadMany(ctx, keys)
	}
	var readers sync.WaitGroup
	for range 3 {
		in := f.start(options{LockLease: lease})
		readers.Go(func() {
			if values, err := in.GetOrLoadMany(ctx, keys, slow); err != nil || len(values) != len(keys) {
				f.Errorf("%d values, and error %v", len(values), err)
			}
		})
	}
	readers.Wait()
	late := f.start(options{})
	late.oldest()
	Equal(f, "loads, L2 hits and Redis errors", fmt.Sprint(f.loaded(), late.Stats().RemoteHits, late.Stats().RedisErrors), "40 40 0")
}

var writes = map[string]func(in *instance, version int) error{
	"Delete":     func(in *instance, _ int) error { return in.Delete(ctx, keys...) },
	"DeleteTags": func(in *instance, _ int) error { return in.DeleteTags(ctx, "all") },
	"Clear":      func(in *instance, _ int) error { return in.Clear(ctx) },
	"SetMany": func(in *instance, version int) error {
		values := make(map[string]int)
		for _, key := range keys {
			values[key] = version
		}
		return in.SetMany(ctx, values)
	},
}

func checkWriteBeatsLoad(f *fleet) {
	loading := f.start(options{MaxLag: lease})
	writer := f.start(options{})
	for name, write := range writes {
		Must(f, loading.Delete(ctx, keys...))
		var version int
		_, err := loading.GetOrLoadMany(ctx, keys, func(ctx context.Context, keys []string) (map[string]int, error) {
			values, _ := f.loadMany(ctx, keys)
			version = f.commit()
			return values, write(writer, version)
		})
		Must(f, err)
		Equal(f, "a new instance after "+name, f.start(options{}).oldest(), version)
	}
}

func checkWrites(f *fleet) {
	writer := f.start(options{})
	strict := f.start(options{Strict: true, MaxLag: lease})
	others := []*instance{f.start(options{MaxLag: lease}), f.start(options{MaxLag: lease, LocalBytes: -1})}
	for name, write := range writes {
		for _, in := range append(others, writer, strict) {
			in.oldest()
		}
		version := f.commit()
		Must(f, write(writer, version))
		Equal(f, "Strict after "+name, strict.oldest(), version)
		Equal(f, "the writer after "+name, writer.oldest(), version)
		for _, in := range others {
			in.awaitCurrent()
			Equal(f, "another after "+name, in.oldest(), version)
		}
	}
	Equal(f, "Redis errors", writer.Stats().RedisErrors+strict.Stats().RedisErrors, 0)
}

// checkRunOfHits checks that plain reads see each kind of write, where the endpoint allows plain
// reads.
func checkRunOfHits(f *fleet) {
	writer := f.start(options{})
	reader := f.start(options{MaxLag: lease, LocalBytes: -1})
	for name, write := range writes {
		for _, read := range []func() int{reader.oldest, reader.first} {
			reader.hitOften(read)
			version := f.commit()
			Must(f, write(writer, version))
			// On sharded Redis, a reader learns of these writes only from the invalidation log.
			if name == "Clear" || name == "DeleteTags" {
				reader.awaitCurrent()
			}
			Equal(f, "after "+name, read(), version)
		}
	}
	Equal(f, "Redis errors", reader.Stats().RedisErrors, 0)
}

func checkFleetLoads(f *fleet) {
	var running atomic.Int32
	var readers sync.WaitGroup
	fleet := []*instance{f.start(options{MaxFleetLoads: 2}), f.start(options{MaxFleetLoads: 2})}
	for i, key := range keys[:12] {
		readers.Go(func() {
			_, err := fleet[i%2].GetOrLoad(ctx, key, func(context.Context, string) (int, error) {
				defer running.Add(-1)
				if running.Add(1) > 2 {
					return 0, errors.New("a third load at once")
				}
				time.Sleep(10 * time.Millisecond)
				return 0, nil
			})
			if err != nil {
				f.Error(err)
			}
		})
	}
	readers.Wait()
}

func checkLocks(f *fleet) {
	// The first acquisition also waits for the topology probe, while every other fleet is starting.
	const lease = 3 * lease
	holder := f.locks(lock.Options{Lease: lease, ReplicaWait: f.timeout})
	other := f.locks(lock.Options{ReplicaWait: f.timeout})
	held := make(map[*lock.Lease]*lock.Mutex)
	for _, name := range []string{"a", "b"} {
		theirs := f.mutexes(other, name)
		for kind, pair := range f.mutexes(holder, name) {
			held[f.take(pair[0])] = theirs[kind][1]
		}
	}
	time.Sleep(lease + lease/4)
	waiters := make(map[*lock.Lease]<-chan lock.Result)
	for lease, keptOut := range held {
		_, err := keptOut.TryLock(ctx)
		Equal(f, fmt.Sprint("kept out: ", err), errors.Is(err, lock.ErrNotAcquired), true)
		waiters[lease] = keptOut.LockAsync(ctx)
	}
	for lease := range waiters {
		Must(f, lease.Unlock(ctx))
	}
	for _, waiter := range waiters {
		got := Receive(f, waiter)
		Must(f, got.Err)
		Must(f, got.Lease.Unlock(ctx))
	}
}

// checkReaders checks a release of a read lock, whose script reads the other readers' keys.
func checkReaders(f *fleet) {
	read, write := f.locks(lock.Options{Lease: time.Hour, ReplicaWait: f.timeout}).ReadWrite(f.lockPrefix)
	_, err := read.TryLock(ctx, lock.FixedLease(time.Minute))
	Must(f, err)
	Must(f, f.take(read).Unlock(ctx))
	held, left, err := read.Held(ctx)
	Equal(f, "held, as long as the other reader's lease", fmt.Sprint(held, left <= time.Minute, err), "true true <nil>")
	_, err = write.TryLock(ctx)
	Equal(f, "a writer is kept out", errors.Is(err, lock.ErrNotAcquired), true)
}

func checkOutage(f *fleet) {
	rdb, net := f.redis.FaultyClient(f, func(o *redis.UniversalOptions) { o.DialerRetries = 1 })
	in := f.startOn(rdb, options{})
	other := f.start(options{LocalBytes: -1})
	in.oldest()
	net.Reset(faultnet.All)
	version := f.commit()
	if err := in.Delete(ctx, keys...); !errors.Is(err, cache.ErrUnavailable) {
		f.Fatalf("Delete in an outage returned %v, want ErrUnavailable", err)
	}
	Equal(f, "from the loader", in.oldest(), version)
	net.Heal()
	Eventually(f, "the write is delivered", func() bool { return in.client.Status().Pending == 0 })
	Equal(f, "from L2", other.oldest(), version)
}

func checkNotifications(f *fleet) {
	listener := f.redis.Client(f).Subscribe(ctx, f.prefix+":hints")
	defer listener.Close()
	_, err := listener.Receive(ctx)
	Must(f, err)
	notifications := listener.Channel()
	await := func(kind string) {
		for !strings.HasPrefix(Receive(f, notifications).Payload, kind) {
			continue
		}
	}
	in := f.start(options{})
	_, err = in.GetOrLoad(ctx, "k", func(ctx context.Context, key string) (int, error) { return 0, in.Delete(ctx, key) })
	Must(f, err)
	await("c w ")
	Must(f, in.DeleteTags(ctx, "all"))
	await("c r t ")
}

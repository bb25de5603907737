package cache_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/codec"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// These tests cover part of promise 6: no hook or function of the user's can leave a key locked or
// end the process.

// eachHook returns, for each kind of hook that a read or a write calls, a set with only that one.
func eachHook(hook func()) map[string]cache.Hooks {
	return map[string]cache.Hooks{
		"OnLoad": {OnLoad: func(ctx context.Context, _ cache.LoadInfo) (context.Context, func(error)) {
			hook()
			return ctx, nil
		}},
		"OnLoad's done": {OnLoad: func(ctx context.Context, _ cache.LoadInfo) (context.Context, func(error)) {
			return ctx, func(error) { hook() }
		}},
		"OnWrite": {OnWrite: func(ctx context.Context, _ cache.WriteInfo) (context.Context, func(error)) {
			hook()
			return ctx, func(error) { hook() }
		}},
		"OnRedis": {OnRedis: func(time.Duration, error) { hook() }},
		"OnError": {OnError: func(string, error) { hook() }},
	}
}

func TestAFaultyHookHarmsNothing(t *testing.T) {
	t.Parallel()
	r := Start(t)
	var calls []<-chan string
	for fault, hook := range map[string]func(){
		"panics": func() { panic("a bug") },
		"exits":  runtime.Goexit,
		"blocks": func() { <-t.Context().Done() },
	} {
		for name, hooks := range eachHook(hook) {
			f := newFleet(t, r)
			a := f.start(options{LockLease: time.Hour})
			b := f.start(options{})
			f.admin.Set(ctx, f.entryKey("k"), "damaged, so that OnError is called", 0)
			a.client.AddHooks(hooks)
			// The cases run concurrently, because each blocked hook takes a second.
			calls = append(calls, Go(func() string {
				before := a.tryRead("k")
				f.db.commit("k")
				err := a.Delete(ctx, "k")
				got := fmt.Sprint(before, err, b.tryRead("k"), a.log.Count("a hook has failed"))
				if got != "{0 <nil>} <nil> {1 <nil>} 1" {
					return fmt.Sprintf("%s %s: %s", name, fault, got)
				}
				return ""
			}))
		}
	}
	for _, call := range calls {
		Equal(t, "what went wrong", Receive(t, call), "")
	}
}

func TestAHooksContextCannotLiftLoadTimeout(t *testing.T) {
	for _, replacement := range []context.Context{nil, context.Background()} {
		f := newFleet(t, Start(t))
		a := f.start(options{LoadTimeout: 50 * time.Millisecond, LockLease: time.Hour})
		a.client.AddHooks(cache.Hooks{OnLoad: func(context.Context, cache.LoadInfo) (context.Context, func(error)) {
			return replacement, nil
		}})
		wantError(t, Receive(t, Go(func() error {
			_, err := a.GetOrLoad(ctx, "k", func(context.Context, string) (int, error) {
				<-t.Context().Done()
				return 0, nil
			})
			return err
		})), context.DeadlineExceeded)
		Equal(t, "another instance", f.start(options{}).read("k"), 0)
	}
}

func TestCloseFinishesBesideAHook(t *testing.T) {
	for name, closeIt := range map[string]func(*instance) error{
		"Client": func(in *instance) error { return in.client.Close() },
		"Cache":  func(in *instance) error { return in.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			f := oneServer(t)
			a := f.start(options{LockLease: time.Hour})
			inHook := make(chan struct{})
			a.client.AddHooks(eachHook(func() {
				close(inHook)
				<-t.Context().Done()
			})["OnLoad"])
			read := a.goRead("k")
			Receive(t, inHook)
			Must(t, closeIt(a))
			Equal(t, "the load lock", f.lock("k"), "")
			Receive(t, read)
		})
	}
}

func TestAPanicInAnOptionsFunctionIsAnError(t *testing.T) {
	var broken atomic.Bool
	fault := func() {
		if broken.Load() {
			panic("a bug")
		}
	}
	for name, opts := range map[string]options{
		"KeyFunc": {KeyFunc: func(key string) string {
			fault()
			return key
		}},
		"Clone": {Clone: func(v int) int {
			fault()
			return v
		}},
		"TTLFunc": {TTLFunc: func(string, int) time.Duration {
			fault()
			return time.Hour
		}},
		"Tags": {Tags: func(string, int) []string {
			fault()
			return nil
		}},
	} {
		f := newFleet(t, Start(t))
		opts.LockLease = time.Hour
		a := f.start(opts)
		a.read("old")
		broken.Store(true)
		wantErrorText(t, a.tryRead("k").err, "a bug")
		_, err := a.GetOrLoadMany(ctx, numbered(2), f.db.loadMany)
		wantErrorText(t, err, "a bug")
		err = a.Set(ctx, "old", 5)
		if name == "TTLFunc" || name == "Tags" {
			wantErrorText(t, err, "a bug")
			Equal(t, name+": the older value is left", f.inL2("old"), false)
		}
		broken.Store(false)
		Equal(t, name+": afterwards", a.read("k"), 0)
	}
}

func TestAPanicInRefreshContextCostsOnlyTheRefresh(t *testing.T) {
	a := oneServer(t).start(options{
		TTL: time.Millisecond, StaleWhileRevalidate: time.Hour, RefreshContext: func(context.Context) context.Context { panic("a bug") },
	})
	a.read("k")
	elapse(time.Millisecond)
	Equal(t, "the stale value", a.read("k"), 0)
	Equal(t, "log lines", a.log.Count("a background refresh failed"), 1)
}

// exitingCodec ends the goroutine that decodes with it.
type exitingCodec struct {
	codec.Codec
	exits *atomic.Bool
}

func (c exitingCodec) Decode(data []byte, v any) error {
	if c.exits.Load() {
		runtime.Goexit()
	}
	return c.Codec.Decode(data, v)
}

func TestADecoderThatExitsLeavesNoKeyLocked(t *testing.T) {
	f := oneServer(t)
	opts := options{Codec: exitingCodec{codec.Msgpack(), new(atomic.Bool)}, LockLease: time.Hour, LocalBytes: -1}
	a := f.start(opts)
	a.read("0")
	opts.Codec.(exitingCodec).exits.Store(true)
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		_, _ = a.GetOrLoadMany(ctx, []string{"1", "0", "2"}, f.db.loadMany)
	}()
	Receive(t, exited)
	opts.Codec.(exitingCodec).exits.Store(false)
	for _, key := range numbered(3) {
		Equal(t, "afterwards", Receive(t, a.goRead(key)), result{})
	}
	Must(t, Receive(t, Go(a.client.Close)))
}

type panickingWriter struct{}

func (panickingWriter) Write([]byte) (int, error) { panic("a bug") }

func TestALoggerThatPanicsHarmsNothing(t *testing.T) {
	f := oneServer(t)
	client, err := cache.NewClient(f.admin, cache.ClientOptions{
		Prefix: f.prefix, Timeout: f.timeout, Logger: slog.New(slog.NewTextHandler(panickingWriter{}, nil)),
	})
	Must(t, err)
	defer client.Close()
	type order struct {
		ID    int
		cents int64
	}
	orders := newCache(t, &instance{client: client}, "orders", cache.Options[int, order]{})
	got, err := orders.GetOrLoad(t.Context(), 1, func(context.Context, int) (order, error) { return order{1, 1999}, nil })
	Equal(t, "a value that is logged", fmt.Sprint(got, err), "{1 1999} <nil>")
}

func TestCloseSaysThatItHasNotFinished(t *testing.T) {
	var release chan struct{}
	opts := options{TTL: time.Hour, Tags: func(string, int) []string {
		<-release
		return nil
	}}
	withLocalCache(t, opts, func(t *testing.T, c *cache.Cache[string, int]) {
		release = make(chan struct{}) // Only a channel of the bubble lets its time pass.
		set := Go(func() error { return c.Set(ctx, "k", 1) })
		synctest.Wait()
		wantErrorText(t, c.Close(), "has not finished")
		close(release)
		Must(t, Receive(t, set))
		Must(t, c.Close())
	})
}

// blockingCodec lets a test hold up one decode.
type blockingCodec struct {
	codec.Codec
	gate *atomic.Pointer[func()]
}

func (c blockingCodec) Decode(data []byte, v any) error {
	if gate := c.gate.Swap(nil); gate != nil {
		(*gate)()
	}
	return c.Codec.Decode(data, v)
}

func TestADecoderThatBlocksHoldsUpAKeyForLoadTimeoutAtMost(t *testing.T) {
	const timeout = 50 * time.Millisecond
	f := oneServer(t)
	opts := options{Codec: blockingCodec{codec.Msgpack(), new(atomic.Pointer[func()])}, LocalBytes: -1, LoadTimeout: timeout}
	a := f.start(opts)
	Must(t, a.Set(ctx, "k", 5))
	blocked, release := make(chan struct{}), make(chan struct{})
	defer close(release)
	opts.Codec.(blockingCodec).gate.Store(new(func() {
		close(blocked)
		<-release
	}))
	a.goRead("k")
	Receive(t, blocked)
	elapse(timeout)
	Equal(t, "a later read", Receive(t, a.goRead("k")), result{value: 5})
}

// errFaulty panics in Error and in Unwrap.
var errFaulty = errors.Join(errLoad, (*fs.PathError)(nil))

func TestALoadersFaultyErrorIsReplaced(t *testing.T) {
	a := oneServer(t).start(firstVersionExpires(options{StaleWhileRevalidate: time.Hour}))
	load := a.holdLoad("shared")
	joined := a.join("shared")
	wantErrorText(t, load.finish(errFaulty).err, "nil pointer")
	wantErrorText(t, Receive(t, joined).err, "nil pointer")

	failing := func(context.Context, string) (int, error) { return 0, errFaulty }
	_, err := a.GetOrLoad(cache.Bypass(ctx), "k", failing)
	wantErrorText(t, err, "nil pointer")

	a.expire("k")
	_, err = a.GetOrLoad(ctx, "k", failing)
	Must(t, err)
	Eventually(t, "the refresh is logged", func() bool { return a.log.Count("a background refresh failed") == 1 })
}

// faultyCodec fails with errFaulty, in one direction.
type faultyCodec struct {
	codec.Codec
	encodes bool
}

func (c faultyCodec) Append(dst []byte, v any) ([]byte, error) {
	if !c.encodes {
		return nil, errFaulty
	}
	return c.Codec.Append(dst, v)
}

func (faultyCodec) Decode([]byte, any) error { return errFaulty }

func TestACodecsFaultyErrorIsReplaced(t *testing.T) {
	t.Parallel()
	for _, encodes := range []bool{false, true} {
		a := newFleet(t, Start(t)).start(options{Codec: faultyCodec{codec.Msgpack(), encodes}})
		Equal(t, "the loaded value", a.read("k"), 0)
		wantErrorText(t, a.Set(ctx, "k", 1), "nil pointer")
	}
}

// blockedWriter is a pipe that nobody reads until the channel is closed.
type blockedWriter <-chan struct{}

func (w blockedWriter) Write(p []byte) (int, error) {
	<-w
	return len(p), nil
}

func TestALoggerThatBlocksHarmsNothing(t *testing.T) {
	t.Parallel()
	f := newFleet(t, Start(t))
	rdb, net := f.redis.FaultyClient(t)
	client, err := cache.NewClient(rdb, cache.ClientOptions{
		Prefix: f.prefix, Timeout: f.timeout, Logger: slog.New(slog.NewTextHandler(blockedWriter(t.Context().Done()), nil)),
	})
	Must(t, err)
	defer client.Close()
	a := &instance{fleet: f, client: client}
	a.Cache = newCache(t, a, "c", options{LockLease: time.Hour})
	client.AddHooks(eachHook(func() { panic("a bug") })["OnLoad"])
	Equal(t, "a read whose hook's failure is logged", Receive(t, a.goRead("k")), result{})

	net.Reset(faultnet.All)
	Eventually(t, "the outage is noticed", func() bool { return a.Delete(ctx, "k") != nil && !client.Status().Reachable })
	net.Heal()
	Eventually(t, "the outage ends", func() bool { return a.Delete(ctx, "k") == nil })
}

func TestCloseSaysThatALockIsStillHeld(t *testing.T) {
	for name, closeIt := range map[string]func(*instance) error{
		"Client":   func(in *instance) error { return in.client.Close() },
		"Shutdown": func(in *instance) error { return in.client.Shutdown(ctx) },
		"Cache":    func(in *instance) error { return in.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			f := oneServer(t)
			a := f.start(options{LockLease: time.Hour})
			idle := f.start(options{})
			a.holdLoad("k")
			a.net.Reset(faultnet.All)
			wantError(t, closeIt(a), cache.ErrUnavailable)
			Equal(t, "the lock is held", f.lock("k") != "", true)

			earlier := idle.holdLoad("other")
			idle.net.Reset(faultnet.All)
			wantError(t, earlier.finish(errLoad).err, errLoad)
			Must(t, closeIt(idle))
		})
	}
}

func TestCloseSaysThatAFinishedLoadHasLeftItsLock(t *testing.T) {
	f := oneServer(t)
	a := f.start(options{LockLease: time.Hour})
	storing := a.net.HoldRequest(faultnet.Script("finish"))
	read := Go(func() error { return a.tryRead("k").err })
	Receive(t, storing.Reached())
	closed := Go(a.client.Close)
	Eventually(t, "Close has begun", func() bool { return errors.Is(a.Delete(ctx), cache.ErrClosed) })
	a.net.Reset(faultnet.All)
	wantError(t, Receive(t, closed), cache.ErrUnavailable)
	Equal(t, "the lock is held", f.lock("k") != "", true)
	_ = Receive(t, read)
}

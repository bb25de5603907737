package redisx_test

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/redisx"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

const (
	timeout = 500 * time.Millisecond
	ms      = time.Millisecond
	mib     = 1 << 20
)

var (
	write = &redisx.Call{Script: redisx.NewScript("write", `-- write.lua: sets a key.
		return redis.call('SET', KEYS[1], ARGV[1])`)}
	readInBudget = &redisx.Call{ReplyBudget: true, Script: redisx.NewScript("readInBudget", `-- readInBudget.lua: returns a key that fits.
		local value = redis.call('GET', KEYS[1]) or ''
		return #value > math.abs(tonumber(ARGV[1])) and -#value or value`)}
)

func writeOp(key string, bytes int) *redisx.Op {
	return &redisx.Op{Call: write, Keys: []string{key}, Args: []any{make([]byte, bytes)}}
}

// A farRedis is miniredis at the end of a Line, in virtual time.
type farRedis struct {
	faultnet.Line
	dialTime time.Duration
	protocol int
	options  redisx.Options

	*redisx.Executor
	rdb        *redis.Client
	server     *miniredis.Miniredis
	dials      atomic.Int32
	silent     atomic.Bool // All replies are lost.
	losesLarge atomic.Bool // Replies are lost on a connection that has carried a large request.
}

type farConn struct {
	net.Conn
	far  *farRedis
	sent atomic.Int64
}

func (c *farConn) Write(p []byte) (int, error) {
	c.sent.Add(int64(len(p)))
	return c.Conn.Write(p)
}

func (c *farConn) Read(p []byte) (int, error) {
	for {
		n, err := c.Conn.Read(p)
		lost := c.far.silent.Load() || (c.far.losesLarge.Load() && c.sent.Load() > mib)
		if err != nil || !lost {
			return n, err
		}
	}
}

func (f *farRedis) run(t *testing.T, test func(*testing.T)) {
	synctest.Test(t, func(t *testing.T) {
		var relays sync.WaitGroup
		over := func(line *faultnet.Line, server net.Conn) net.Conn {
			near, far := net.Pipe()
			relays.Go(func() { line.Relay(far, server) })
			return near
		}
		f.server = miniredis.NewMiniRedis()
		f.rdb = redis.NewClient(&redis.Options{
			Addr:     "127.0.0.1:1", // The Dialer ignores this address.
			DB:       1,             // SELECT adds a step to the handshake.
			PoolSize: 64,            // A full pool waits on a timer that go-redis shares between bubbles.
			Protocol: f.protocol,
			Dialer: func(context.Context, string, string) (net.Conn, error) {
				f.dials.Add(1)
				time.Sleep(f.dialTime)
				server, err := f.server.Dial()
				if err != nil {
					return nil, err
				}
				// miniredis writes under its mutex, where a wait would stop the bubble's clock.
				buffered := over(new(faultnet.Line), &farConn{Conn: server, far: f})
				return over(&f.Line, buffered), nil
			},
		})
		f.options.Timeout = timeout
		f.options.Logger = new(LogBuffer).Logger()
		var err error
		f.Executor, err = redisx.New(f.rdb, f.options)
		Must(t, err)
		defer func() {
			f.Close()
			time.Sleep(time.Minute) // Let go-redis finish what it has started.
			_ = f.rdb.Close()
			relays.Wait()
			f.server.Close()
		}()
		test(t)
	})
}

// took runs ops, and returns the virtual time that they took.
func (f *farRedis) took(ops ...*redisx.Op) time.Duration {
	began := time.Now()
	f.Do(ops...)
	return time.Since(began)
}

func TestHandshakeAndMissingScriptOutlastTimeout(t *testing.T) {
	for _, roundTrip := range []time.Duration{150 * ms, 300 * ms, 490 * ms} {
		f := &farRedis{Line: faultnet.Line{RoundTrip: roundTrip}}
		f.run(t, func(t *testing.T) {
			alone := writeOp("a", 1)
			first := writeOp("b", 1)
			second := writeOp("c", 1)
			f.Do(alone)
			f.Do(first, second) // These need a connection of go-redis's pool for pipelines.
			Must(t, errors.Join(alone.Err, first.Err, second.Err))
		})
	}
}

func TestHandshakeGoesOnWithoutItsCall(t *testing.T) {
	f := &farRedis{Line: faultnet.Line{RoundTrip: 300 * ms}, dialTime: 300 * ms}
	f.run(t, func(t *testing.T) {
		f.Do(writeOp("a", 1), writeOp("b", 1))
		time.Sleep(3 * time.Second)
		loading := []*redisx.Op{writeOp("a", 1), writeOp("b", 1)}
		f.Do(loading...)
		Must(t, loading[0].Err)
		Equal(t, "connections", f.dials.Load(), 1)

		time.Sleep(time.Second)
		abandoned := writeOp("abandoned", 1) // Its script is loaded, and its pool is empty.
		Equal(t, "the wait", f.took(abandoned), timeout)
		time.Sleep(3 * time.Second)
		Equal(t, "it ran", f.server.DB(1).Exists("abandoned"), false)
	})
}

func TestServiceBeginsHoweverLongADialTakes(t *testing.T) {
	for _, dialTime := range []time.Duration{300 * ms, 900 * ms, 2 * time.Second} { // These stand for TCP, TLS and Sentinel.
		f := &farRedis{Line: faultnet.Line{RoundTrip: 300 * ms}, dialTime: dialTime}
		f.run(t, func(t *testing.T) {
			began, op := time.Now(), writeOp("k", 1)
			f.Do(op)
			for op.Err != nil && time.Since(began) < 5*time.Second {
				time.Sleep(10 * ms)
				f.Do(op)
			}
			Must(t, op.Err)
			Equal(t, "within 5 s", time.Since(began) < 5*time.Second, true)
		})
	}
}

func TestNothingIsSentAfterSendWithin(t *testing.T) {
	f := &farRedis{Line: faultnet.Line{RoundTrip: 400 * ms}, options: redisx.Options{SendWithin: time.Second}}
	f.run(t, func(t *testing.T) {
		op := writeOp("k", 1)
		f.Do(op)
		time.Sleep(5 * time.Second)
		Equal(t, "error", op.Err, redisx.ErrTimeout)
		Equal(t, "it ran", f.server.DB(1).Exists("k"), false)
	})
}

func TestSilenceCostsOneTimeout(t *testing.T) {
	for name, c := range map[string]struct {
		warm bool
		ops  []*redisx.Op
	}{
		"a first connection": {false, []*redisx.Op{writeOp("k", 1)}},
		"a small call":       {true, []*redisx.Op{writeOp("k", 1)}},
		"a large call":       {true, []*redisx.Op{writeOp("k", mib)}},
		"a large batch":      {true, []*redisx.Op{writeOp("a", 5*mib), writeOp("b", 5*mib)}},
	} {
		f := &farRedis{Line: faultnet.Line{RoundTrip: ms}, dialTime: 100 * ms}
		f.run(t, func(t *testing.T) {
			if c.warm {
				f.Do(writeOp("k", 1))
				f.Do(writeOp("k", 1))
			}
			f.silent.Store(true)
			for range 3 {
				Equal(t, name, f.took(c.ops...), timeout)
			}
			Equal(t, name+", after three failures", f.took(c.ops...), 0)
		})
	}
}

func TestLargeValuesOutlastTimeout(t *testing.T) {
	for _, roundTrip := range []time.Duration{ms, 300 * ms} {
		f := &farRedis{Line: faultnet.Line{RoundTrip: roundTrip, BytesPerSecond: mib}}
		f.run(t, func(t *testing.T) {
			stored := writeOp("k", 2*mib)
			read := &redisx.Op{Call: readInBudget, Keys: []string{"k"}}
			f.Do(stored)
			Must(t, stored.Err)
			f.Do(read)
			Equal(t, "postponed", read.Postponed(), true)
			f.DoPostponed(read)
			Must(t, read.Err)
			Equal(t, "value", read.Reply == strings.Repeat("\x00", 2*mib), true)
		})
	}
}

func TestSmallCallsPassLargeOnes(t *testing.T) {
	f := &farRedis{Line: faultnet.Line{RoundTrip: ms, BytesPerSecond: 4 * mib}}
	f.run(t, func(t *testing.T) {
		f.Do(writeOp("k", 1))
		var large []<-chan struct{}
		for range 5 {
			large = append(large, f.Send(writeOp("large", mib)))
			time.Sleep(2 * ms)
		}
		small := writeOp("k", 1)
		Equal(t, "it is quick", f.took(small) < 100*ms, true)
		Must(t, small.Err)
		for _, done := range large {
			<-done
		}
		Equal(t, "failures", f.Failures(), 0)
	})
}

func TestSilenceEndsALargeBatchUnderWay(t *testing.T) {
	f := &farRedis{Line: faultnet.Line{RoundTrip: ms, BytesPerSecond: mib}}
	f.run(t, func(t *testing.T) {
		done := f.Send(writeOp("a", 5*mib), writeOp("b", 5*mib))
		time.Sleep(3 * time.Second)
		f.silent.Store(true)
		fellSilent := time.Now()
		<-done
		Equal(t, "it ends within Timeout", time.Since(fellSilent) <= timeout+ms, true)
	})
}

func TestLargeCallOnADeadConnectionEnds(t *testing.T) {
	f := &farRedis{Line: faultnet.Line{RoundTrip: ms}}
	f.run(t, func(t *testing.T) {
		f.losesLarge.Store(true)
		op := writeOp("k", 2*mib)
		Equal(t, "the wait, with 2 s a MiB", f.took(op).Round(100*ms), timeout+4*time.Second)
		Equal(t, "error", op.Err, redisx.ErrTimeout)
	})
}

func TestSmallPipelineWaitsAMillisecondBehindALargeOne(t *testing.T) {
	// A RESP3 handshake holds a mutex of go-redis across a round trip, so two that overlap would
	// stop the bubble's clock.
	f := &farRedis{Line: faultnet.Line{RoundTrip: 100 * ms}, protocol: 2}
	f.run(t, func(t *testing.T) {
		// The callers of one pipeline get the same channel.
		send := func() <-chan struct{} {
			defer synctest.Wait()
			return f.Send(writeOp("k", 1))
		}
		fillInFlight := func() (sent []<-chan struct{}) {
			for range maxInFlight {
				sent = append(sent, send())
			}
			return sent
		}
		awaitAll := func(sent []<-chan struct{}) {
			for _, done := range sent {
				<-done
			}
			synctest.Wait()
		}
		awaitAll(fillInFlight()) // With the script loaded and the pool full, pipelines take equal time.

		blockers := fillInFlight()
		var large <-chan struct{}
		for range 20 {
			large = send()
		}
		awaitAll(blockers)
		Equal(t, "the large pipeline has ended", syncx.Closed(large), false)

		first := send()
		time.Sleep(ms - 1)
		Equal(t, "an op joins within 1 ms", send() == first, true)
		time.Sleep(2 * time.Nanosecond)
		Equal(t, "an op joins after 1 ms", send() == first, false)
	})
}

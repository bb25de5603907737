package loader_test

import (
	"context"
	"errors"
	"io"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral/loader"
)

// A fixture is a coalesced loader whose queries last until the test answers them.
type fixture struct {
	*testing.T
	load    loader.Func[int, string]
	queries chan query
}

type query struct {
	ctx    context.Context
	answer chan func() (map[int]string, error)
	keys   []int
}

type result struct {
	value string
	err   error
}

const window = 10 * time.Millisecond

func withFixture(t *testing.T, opts loader.CoalesceOptions, test func(fixture)) {
	synctest.Test(t, func(t *testing.T) {
		r := fixture{T: t, queries: make(chan query, 10)}
		r.load = loader.Coalesce(func(ctx context.Context, keys []int) (map[int]string, error) {
			q := query{ctx, make(chan func() (map[int]string, error)), slices.Sorted(slices.Values(keys))}
			r.queries <- q
			return (<-q.answer)()
		}, opts)
		test(r)
		r.noQuery()
	})
}

// call starts a call of the loader, and returns once that call is waiting.
func (r fixture) call(ctx context.Context, key int) <-chan result {
	done := make(chan result, 1)
	go func() {
		v, err := r.load(ctx, key)
		done <- result{v, err}
	}()
	synctest.Wait()
	return done
}

// sent returns the query that must have been sent by now.
func (r fixture) sent(keys ...int) query {
	r.Helper()
	synctest.Wait()
	if len(r.queries) == 0 {
		r.Fatalf("no query for %v", keys)
	}
	q := <-r.queries
	if !slices.Equal(q.keys, keys) {
		r.Errorf("a query for %v, want %v", q.keys, keys)
	}
	return q
}

func (r fixture) noQuery() {
	r.Helper()
	synctest.Wait()
	if len(r.queries) > 0 {
		r.Fatalf("a query for %v", (<-r.queries).keys)
	}
}

// returned checks a call that must have returned by now.
func (r fixture) returned(call <-chan result, value string, err error) {
	r.Helper()
	synctest.Wait()
	if len(call) == 0 {
		r.Fatalf("a caller still waits for %q, %v", value, err)
	}
	if got := <-call; got.value != value || !errors.Is(got.err, err) {
		r.Errorf("got %q, %v; want %q, %v", got.value, got.err, value, err)
	}
}

func (q query) reply(rows map[int]string, err error) {
	q.answer <- func() (map[int]string, error) { return rows, err }
}

func TestCallsWithinTheWindowShareAQuery(t *testing.T) {
	for setting, window := range map[time.Duration]time.Duration{window: window, 0: time.Millisecond, -1: time.Millisecond} {
		withFixture(t, loader.CoalesceOptions{Window: setting}, func(r fixture) {
			first := r.call(r.Context(), 1)
			time.Sleep(window - 1)
			again := r.call(r.Context(), 1)
			empty := r.call(r.Context(), 2)
			absent := r.call(r.Context(), 3)
			r.noQuery()
			time.Sleep(time.Nanosecond) // Later callers do not extend the window.
			r.sent(1, 2, 3).reply(map[int]string{1: "one", 2: "", 9: "unasked"}, nil)
			r.returned(first, "one", nil)
			r.returned(again, "one", nil)
			r.returned(empty, "", nil)
			r.returned(absent, "", loader.ErrNotFound)
		})
	}
}

func TestCallersOfOneKeyGetTheirOwnCopies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		queries := 0
		load := loader.Coalesce(func(context.Context, []int) (map[int][]string, error) {
			queries++
			return map[int][]string{1: {"loaded"}}, nil
		}, loader.CoalesceOptions{})
		values := make(chan []string)
		for range 2 {
			go func() {
				v, _ := load(t.Context(), 1)
				values <- v
			}()
		}
		first, second := <-values, <-values
		first[0] = "changed"
		if queries != 1 || second[0] != "loaded" {
			t.Errorf("after %d queries the second caller has %q, want one query and the loaded value", queries, second)
		}
	})
}

func TestAFullBatchGoesAtOnce(t *testing.T) {
	for setting, size := range map[int]int{1: 1, 3: 3, 0: 100} {
		withFixture(t, loader.CoalesceOptions{MaxBatch: setting}, func(r fixture) {
			for range 2 {
				var keys []int
				for key := range size {
					if key > 0 {
						r.call(r.Context(), 0) // A repeated key does not count towards MaxBatch.
					}
					r.noQuery()
					r.call(r.Context(), key)
					keys = append(keys, key)
				}
				defer r.sent(keys...).reply(nil, nil)
			}
		})
	}
}

// A caller that comes after a write must not share a query that began before it.
func TestABatchIsClosedBeforeItsQueryIsSent(t *testing.T) {
	withFixture(t, loader.CoalesceOptions{Window: window}, func(r fixture) {
		before := r.call(r.Context(), 1)
		time.Sleep(window)
		slow := r.sent(1)
		after := r.call(r.Context(), 1)
		slow.reply(map[int]string{1: "old"}, nil)
		r.returned(before, "old", nil)
		time.Sleep(window)
		r.sent(1).reply(map[int]string{1: "new"}, nil)
		r.returned(after, "new", nil)
	})
}

func TestCancellationEndsOnlyItsOwnWait(t *testing.T) {
	type traceKey struct{}
	withFixture(t, loader.CoalesceOptions{Window: window}, func(r fixture) {
		firstCtx, stop := context.WithTimeout(context.WithValue(r.Context(), traceKey{}, "first"), window/2)
		defer stop()
		secondCtx, cancel := context.WithCancel(r.Context())
		first := r.call(firstCtx, 1)
		second := r.call(secondCtx, 1)
		third := r.call(r.Context(), 1)
		time.Sleep(window / 2)
		r.returned(first, "", context.DeadlineExceeded)
		time.Sleep(window / 2)
		q := r.sent(1)
		cancel()
		r.returned(second, "", context.Canceled)
		if q.ctx.Err() != nil || q.ctx.Value(traceKey{}) != "first" {
			r.Errorf("the query's context has error %v and value %v", q.ctx.Err(), q.ctx.Value(traceKey{}))
		}
		q.reply(map[int]string{1: "one"}, nil)
		r.returned(third, "one", nil)
	})
}

func TestABatchEndsWithItsLastCaller(t *testing.T) {
	withFixture(t, loader.CoalesceOptions{Window: window}, func(r fixture) {
		ctx, cancel := context.WithCancel(r.Context())
		unsent := r.call(ctx, 1)
		cancel()
		r.returned(unsent, "", context.Canceled)
		r.returned(r.call(ctx, 2), "", context.Canceled)

		ctx, cancel = context.WithCancel(r.Context())
		abandoned := r.call(ctx, 3) // This call must not join the cancelled batch.
		time.Sleep(window)
		q := r.sent(3)
		open := r.call(r.Context(), 4)
		cancel()
		r.returned(abandoned, "", context.Canceled)
		if q.ctx.Err() == nil {
			r.Error("the query goes on for nobody")
		}
		q.reply(nil, nil)

		r.call(r.Context(), 5) // This call joins the batch of key 4.
		time.Sleep(window)
		r.sent(4, 5).reply(map[int]string{4: "four"}, nil)
		r.returned(open, "four", nil)
	})
}

func TestAFailedQueryFailsOnlyItsBatch(t *testing.T) {
	for want, answer := range map[string]func() (map[int]string, error){
		"EOF":    func() (map[int]string, error) { return map[int]string{1: "partial"}, io.EOF },
		"boom":   func() (map[int]string, error) { panic("boom") },
		"Goexit": func() (map[int]string, error) { runtime.Goexit(); return nil, nil },
	} {
		withFixture(t, loader.CoalesceOptions{MaxBatch: 2}, func(r fixture) {
			calls := []<-chan result{r.call(r.Context(), 1), r.call(r.Context(), 2)}
			r.sent(1, 2).answer <- answer
			for _, call := range calls {
				if got := <-call; got.value != "" || got.err == nil || !strings.Contains(got.err.Error(), want) {
					r.Errorf("got %q, %v; want an error with %q", got.value, got.err, want)
				}
			}
			next := r.call(r.Context(), 1)
			r.call(r.Context(), 2)
			r.sent(1, 2).reply(map[int]string{1: "one"}, nil)
			r.returned(next, "one", nil)
		})
	}
}

func TestAHungQueryTimesOut(t *testing.T) {
	for setting, timeout := range map[time.Duration]time.Duration{time.Second: time.Second, 0: 30 * time.Second} {
		withFixture(t, loader.CoalesceOptions{MaxBatch: 1, Timeout: setting}, func(r fixture) {
			call := r.call(r.Context(), 1)
			defer r.sent(1).reply(nil, nil)
			time.Sleep(timeout - 1)
			synctest.Wait()
			if len(call) > 0 {
				r.Fatal("gave up early")
			}
			time.Sleep(time.Nanosecond)
			r.returned(call, "", context.DeadlineExceeded)
		})
	}
}

package cache_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/corral/corral/cache"
	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/loader"
)

var errNoRecord = errors.New("record not found")

// An aggregate joins errors as Kubernetes does, with an Errors method and no Unwrap.
type aggregate []error

func (a aggregate) Error() string        { return errors.Join(a...).Error() }
func (a aggregate) Errors() []error      { return a }
func (a aggregate) Is(target error) bool { return errors.Is(errors.Join(a...), target) }

// A perShard error has one part for each shard. The part is nil if that shard did not fail.
type perShard []error

func (perShard) Error() string     { return "there is no quorum" }
func (p perShard) Errors() []error { return p }

// A statusError decides in its own Is method whether it means absence.
type statusError int

func (s statusError) Error() string        { return fmt.Sprint("status ", int(s)) }
func (s statusError) Is(target error) bool { return s == 404 && target == cache.ErrNotFound }

// A withCauses error unwraps to a fixed number of causes, which may all be nil.
type withCauses struct {
	statusError
	causes [2]error
}

func (w withCauses) Unwrap() []error { return w.causes[:] }

// A delegating error forwards Is to the error that it wraps.
type delegating struct{ error }

func (d delegating) Is(target error) bool { return errors.Is(d.error, target) }
func (d delegating) Unwrap() error        { return d.error }

func TestAbsenceJoinedWithAFailureIsAFailure(t *testing.T) {
	f := oneServer(t)
	a := f.start(options{NotFound: errNoRecord})
	_, ofAnotherCache := newCache(t, a, "other", options{NotFound: errors.New("its own")}).GetOrLoad(ctx, "k",
		func(context.Context, string) (int, error) { return 0, sql.ErrNoRows })
	for i, c := range []struct {
		err    error
		absent bool
	}{
		{errors.Join(errLoad, sql.ErrNoRows), false},
		{errors.Join(errNoRecord, errLoad), false},
		{fmt.Errorf("query: %w", errors.Join(cache.ErrNotFound, errors.Join(sql.ErrNoRows, errLoad))), false},
		{fmt.Errorf("%w, and then %w", sql.ErrNoRows, errLoad), false},
		{errors.Join(ofAnotherCache, errLoad), false},
		{aggregate{sql.ErrNoRows, errLoad}, false},
		{delegating{errors.Join(errLoad, sql.ErrNoRows)}, false},
		{errors.Join(nil, sql.ErrNoRows), true},
		{errors.Join(errNoRecord, fmt.Errorf("row: %w", sql.ErrNoRows)), true},
		{fmt.Errorf("inner: %w", ofAnotherCache), true},
		{aggregate{sql.ErrNoRows}, true},
		{statusError(404), true},
	} {
		key := fmt.Sprint(i)
		_, err := a.GetOrLoad(ctx, key, func(context.Context, string) (int, error) { return 0, c.err })
		Equal(t, fmt.Sprintf("%q is cached", c.err), f.inL2(key), c.absent)
		Equal(t, "the caller gets the failure", errors.Is(err, errLoad), !c.absent)
	}
}

func TestAnErrorWhosePartsAreNilIsNotAbsence(t *testing.T) {
	f := oneServer(t)
	a := f.start(options{})
	for i, c := range []struct {
		err    error
		absent bool
	}{
		{withCauses{statusError: 503}, false},
		{fmt.Errorf("query: %w", withCauses{statusError: 503}), false},
		{errors.Join(sql.ErrNoRows, withCauses{statusError: 503}), false},
		{perShard{nil, nil}, false},
		{perShard{nil, sql.ErrNoRows}, true},
		{withCauses{statusError: 404}, true},
	} {
		key := fmt.Sprint(i)
		_, err := a.GetOrLoad(ctx, key, func(context.Context, string) (int, error) { return 0, c.err })
		Equal(t, fmt.Sprintf("error %d is cached", i), f.inL2(key), c.absent)
		Equal(t, "the caller gets ErrNotFound", errors.Is(err, cache.ErrNotFound), c.absent)
	}
}

func TestABatchErrorIsNotAbsenceForAnOuterCache(t *testing.T) {
	f := oneServer(t)
	a := f.start(options{NotFound: errNoRecord})
	inner := newCache(t, a, "inner", options{})
	failing := func(context.Context, []string) (map[string]int, error) {
		return nil, fmt.Errorf("its settings: %w", errNoRecord)
	}
	coalesced := loader.Coalesce(failing, loader.CoalesceOptions{})
	for key, load := range map[string]loader.Func[string, int]{
		"under another context": func(_ context.Context, key string) (int, error) { return coalesced(ctx, key) },
		"alone and wrapped": func(_ context.Context, key string) (int, error) {
			_, err := coalesced(cache.Bypass(ctx), key)
			return 0, delegating{err}
		},
		"through another cache": func(ctx context.Context, key string) (int, error) {
			_, err := inner.GetOrLoadMany(ctx, []string{key}, failing)
			return 0, err
		},
	} {
		_, err := a.GetOrLoad(ctx, key, load)
		Equal(t, key+": cached", f.inL2(key), false)
		Equal(t, key+": the error counts as absence", errors.Is(err, errNoRecord), false)
		wantErrorText(t, err, "its settings")
	}
}

func TestABatchErrorIsNeverAbsence(t *testing.T) {
	f := oneServer(t)
	a := f.start(options{NotFound: errNoRecord})
	for _, cause := range []error{
		fmt.Errorf("its settings: %w", sql.ErrNoRows),
		cache.ErrNotFound,
		errNoRecord,
		errors.Join(errLoad, sql.ErrNoRows),
	} {
		failing := func(context.Context, []string) (map[string]int, error) { return nil, cause }
		for _, keys := range [][]string{numbered(1), numbered(3)} {
			coalesced := loader.Coalesce(failing, loader.CoalesceOptions{MaxBatch: len(keys), Window: time.Hour})
			var reads []<-chan error
			for _, key := range keys {
				for _, ctx := range []context.Context{ctx, cache.Bypass(ctx)} {
					reads = append(reads, Go(func() error {
						_, err := a.GetOrLoad(ctx, key, coalesced)
						return err
					}))
				}
			}
			var errs []error
			for _, read := range reads {
				errs = append(errs, Receive(t, read))
			}
			_, err := a.GetOrLoadMany(ctx, keys, failing)
			for _, err := range append(errs, err) {
				wantErrorText(t, err, "leave absent keys out")
				for _, absence := range []error{sql.ErrNoRows, cache.ErrNotFound, errNoRecord} {
					Equal(t, "the error counts as absence", errors.Is(err, absence), false)
				}
				Equal(t, "the error keeps its other cause", errors.Is(err, errLoad), errors.Is(cause, errLoad))
			}
			Equal(t, "cached", f.inL2("0"), false)
		}
	}
}

func TestAbsence(t *testing.T) {
	f := oneServer(t)
	noRow := errors.New("no row")
	a := f.start(options{NotFound: noRow})
	b := f.start(options{NotFound: noRow})
	for i, reported := range []error{cache.ErrNotFound, sql.ErrNoRows, noRow} {
		key := fmt.Sprint(i)
		for _, in := range []*instance{a, a, b} {
			_, err := in.GetOrLoad(ctx, key, func(context.Context, string) (int, error) { return 1, fmt.Errorf("row: %w", reported) })
			for _, want := range []error{cache.ErrNotFound, sql.ErrNoRows, noRow} {
				wantError(t, err, want)
			}
		}
		Equal(t, "Get", fmt.Sprint(b.Get(ctx, key)), "0 false <nil>")
		Equal(t, "cached for 30 s at most", f.admin.PTTL(ctx, f.entryKey(key)).Val() <= 30*time.Second, true)
	}
	Equal(t, "loads", a.Stats().Loads+b.Stats().Loads, 3)

	_, err := f.start(options{NotFoundTTL: -1}).GetOrLoad(ctx, "k", func(context.Context, string) (int, error) { return 0, sql.ErrNoRows })
	wantError(t, err, cache.ErrNotFound)
	Equal(t, "cached although turned off", f.inL2("k"), false)
}

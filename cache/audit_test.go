package cache_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

type account struct{ Name, Email string }

// An audited cache has a database of one row, and runs in virtual time.
type audited struct {
	*cache.Cache[string, account]
	t *testing.T

	mu       sync.Mutex
	row      *account
	findings []cache.WrongInfo
}

const auditLag = time.Second

func withAudit(t *testing.T, opts cache.Options[string, account], test func(*testing.T, *audited)) {
	synctest.Test(t, func(t *testing.T) {
		client := cache.NewLocalClient()
		a := &audited{t: t, row: &account{"Ada", "ada@example.com"}}
		defer client.Close()
		client.AddHooks(cache.Hooks{OnWrong: func(info cache.WrongInfo) {
			a.mu.Lock()
			defer a.mu.Unlock()
			a.findings = append(a.findings, info)
		}})
		opts.TTL = time.Hour
		opts.NotFoundTTL = time.Hour
		opts.MaxLag = auditLag
		if opts.Audit == 0 {
			opts.Audit = 1
		}
		var err error
		a.Cache, err = cache.New(client, "accounts", opts)
		Must(t, err)
		a.read()
		test(t, a)
	})
}

func (a *audited) load(context.Context, string) (account, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.row == nil {
		return account{}, cache.ErrNotFound
	}
	return *a.row, nil
}

func (a *audited) commit(row *account) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.row = row
}

// read reads the row, and waits until the audit that the read starts has made its first load.
func (a *audited) read() account {
	v, _ := a.GetOrLoad(ctx, "ada", a.load)
	synctest.Wait()
	return v
}

func (a *audited) wantFindings(want string) {
	a.t.Helper()
	time.Sleep(10 * auditLag)
	a.mu.Lock()
	defer a.mu.Unlock()
	Equal(a.t, "findings", fmt.Sprint(a.findings), want)
	Equal(a.t, "Wrong", a.Stats().Wrong, uint64(len(a.findings)))
}

func TestAuditFindsAForgottenDelete(t *testing.T) {
	withAudit(t, cache.Options[string, account]{}, func(t *testing.T, a *audited) {
		a.read()
		a.wantFindings("[]")
		Equal(t, "Audited", a.Stats().Audited, 1)

		a.commit(&account{"Ada", "new@example.com"})
		for range 3 {
			Equal(t, "until MaxLag has passed", a.read().Email, "ada@example.com")
		}
		a.wantFindings("[{accounts ada cache_test.account.Email}]")
		Equal(t, "after the finding", a.read().Email, "new@example.com")
	})
}

func TestAuditComparesAbsence(t *testing.T) {
	withAudit(t, cache.Options[string, account]{}, func(_ *testing.T, a *audited) {
		const finding = "{accounts ada cache_test.account}"
		a.commit(nil)
		a.read()
		a.wantFindings("[" + finding + "]")
		a.read()
		a.commit(&account{})
		a.read()
		a.wantFindings("[" + finding + " " + finding + "]")
	})
}

func TestAuditFindsNothingWhenAWriteFollowsWithinMaxLag(t *testing.T) {
	changed := &account{"Ada", "new@example.com"}
	for name, within := range map[string]func(*audited){
		"Delete": func(a *audited) { Must(a.t, a.Delete(ctx, "ada")) },
		"Delete and a load": func(a *audited) {
			Must(a.t, a.Delete(ctx, "ada"))
			a.read()
		},
		"Set":                func(a *audited) { Must(a.t, a.Set(ctx, "ada", *changed)) },
		"DeleteTags":         func(a *audited) { Must(a.t, a.DeleteTags(ctx, "all")) },
		"Clear":              func(a *audited) { Must(a.t, a.Clear(ctx)) },
		"a lagging database": func(a *audited) { a.commit(&account{"Ada", "ada@example.com"}) },
		// The second commit replaces the first, and its Delete is still on the way.
		"a second commit": func(a *audited) {
			a.commit(&account{"Ada", "third@example.com"})
			time.Sleep(auditLag * 9 / 10)
			Must(a.t, a.Delete(ctx, "ada"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			opts := cache.Options[string, account]{Tags: func(string, account) []string { return []string{"all"} }}
			withAudit(t, opts, func(_ *testing.T, a *audited) {
				a.commit(changed)
				a.read()
				time.Sleep(auditLag * 9 / 10)
				within(a)
				a.wantFindings("[]")
			})
		})
	}
}

func TestAuditSamplesItsShareOfHits(t *testing.T) {
	withAudit(t, cache.Options[string, account]{Audit: 0.1}, func(t *testing.T, a *audited) {
		for range 5000 {
			a.read()
		}
		// The bounds are seven standard deviations from the mean.
		if n := a.Stats().Audited; n < 350 || n > 650 {
			t.Errorf("%d of 5,000 hits were audited", n)
		}
	})
}

func TestAuditYieldsToACallersLoad(t *testing.T) {
	withAudit(t, cache.Options[string, account]{MaxLoads: 1}, func(t *testing.T, a *audited) {
		hang := func(ctx context.Context, _ string) (account, error) {
			<-ctx.Done()
			return account{}, ctx.Err()
		}
		_, err := a.GetOrLoad(ctx, "ada", hang)
		Must(t, err)
		synctest.Wait()
		Equal(t, "loads, with the audit's", a.Stats().Loads, 2)
		began := time.Now()
		_, err = a.GetOrLoad(ctx, "other", a.load)
		Must(t, err)
		Equal(t, "the caller's wait", time.Since(began), 0)
		Equal(t, "LoadErrors", a.Stats().LoadErrors, 0)
	})
}

func TestAuditRemovesAWrongEntryEverywhere(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		other := f.start(options{})
		for key, localBytes := range map[string]int64{"L1": 0, "L2": -1} {
			a := f.start(options{Audit: 1, MaxLag: 200 * time.Millisecond, LocalBytes: localBytes})
			other.read(key)
			f.db.commit(key)
			Eventually(t, "there is a finding", func() bool {
				a.read(key)
				return a.Stats().Wrong == 1
			})
			other.awaitValue(key, 1)
			Equal(t, "lines logged", a.log.Count("found a wrong entry"), 1)
		}
	})
}

// The Delete's notification never arrives, so the old entry stays in L1 while the audit runs.
func TestAuditFindsNothingWhileAWriteMayBeUndelivered(t *testing.T) {
	f := oneServer(t)
	const maxLag = 200 * time.Millisecond
	a := f.start(options{Audit: 1, MaxLag: maxLag})
	writer := f.start(options{})
	a.read("k")
	loading := make(chan struct{}, 2)
	release := make(chan struct{})
	Eventually(t, "an audit loads", func() bool {
		_, err := a.GetOrLoad(ctx, "k", func(ctx context.Context, key string) (int, error) {
			loading <- struct{}{}
			<-release
			return f.db.load(ctx, key)
		})
		Must(t, err)
		return len(loading) > 0
	})
	a.net.DropMessages()
	a.net.Reset(faultnet.All)
	writer.update("k")
	close(release)
	Eventually(t, "its load has ended", func() bool { return a.Stats().Audited > 0 })
	elapse(4 * maxLag)
	Equal(t, "Audited and Wrong", fmt.Sprint(a.Stats().Audited, a.Stats().Wrong), "1 0")
	Equal(t, "the audit's loads", len(loading), 1)
}

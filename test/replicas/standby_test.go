package replicas

import (
	"context"
	"testing"
	"time"

	"github.com/corral/corral/cache"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// With default options, a password is changed while the standby is 2 s behind, and one read arrives
// within those 2 s.
func TestAStandbyThatReplaysLate(t *testing.T) {
	t.Parallel()
	const delay = 2 * time.Second
	db := startDatabase(t, "recovery_min_apply_delay="+delay.String())
	r := Start(t)
	safe := newFleet(t, db, r, options{})
	control := newFleet(t, db, r, options{ReplicaLag: -1})
	controlInstance, safeInstance := control.start(), safe.start()

	began := time.Now()
	for _, in := range []*instance{controlInstance, safeInstance} {
		in.cacheOldPassword()
		db.changePassword(t, in.fleet.account)
		Must(t, in.passwords.Delete(t.Context(), in.fleet.account))
		password := in.password()
		safe.skipIfTooSlow(began, delay)
		Equal(t, "the password while the standby is behind", password, oldPassword)
	}
	Must(t, db.standby.CatchUp(t.Context(), db.primary))

	safeInstance.awaitNewPassword()
	t.Logf("the new password was served %v after the change", time.Since(began).Round(time.Millisecond))
	Equal(t, "the password on a new instance", safe.start().password(), newPassword)
	Equal(t, "loads", safe.loads.Load(), 3)

	Equal(t, "the password without ReplicaLag", controlInstance.password(), oldPassword)
	Equal(t, "it stays for its whole TTL", controlInstance.hasLastingEntry(), true)
}

// The subtests pause the standby's replay, so they decide what each load finds there.
func TestAStandbyThatIsPaused(t *testing.T) {
	t.Parallel()
	db, r := startDatabase(t), Start(t)
	run := func(name string, opts options, check func(*fleet)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			opts.ReplicaLag = replicaLag
			check(newFleet(t, db, r, opts))
		})
	}
	for name, prepare := range writes {
		for _, reader := range []string{runningInstance, newInstance} {
			run(name+"/"+reader+" loads once more", options{}, func(f *fleet) { checkOneMoreLoad(f, prepare, reader) })
		}
		run(name+"/the loader reads the primary", options{Strict: true}, func(f *fleet) { checkRecentlyWritten(f, prepare) })
	}
	run("a page ends with the old password in it", options{}, checkPage)
}

// The first read after a write comes from one of these.
const (
	runningInstance = "a running instance"
	newInstance     = "a new instance"
)

func checkOneMoreLoad(f *fleet, prepare func(*instance) func(context.Context) error, reader string) {
	writer, other := f.start(), f.start()
	write := prepare(writer)
	writer.cacheOldPassword()
	other.cacheOldPassword()
	f.loads.Store(0)

	first := other
	f.db.whileBehind(f.T, func() {
		began := time.Now()
		f.db.changePassword(f.T, f.account)
		Must(f, write(f.Context()))
		if reader == newInstance {
			first = f.start()
		}
		Eventually(f, "the old password is loaded again", func() bool {
			return first.password() == oldPassword && f.loads.Load() > 0
		})
		writer.password()
		f.skipIfTooSlow(began, replicaLag)
		Equal(f, "loads while the standby is behind", f.loads.Load(), 1)
	})

	instances := []*instance{writer, other, first, f.start()}
	Eventually(f, "every instance has the new password", func() bool {
		all := true
		for _, in := range instances {
			all = in.password() == newPassword && all
		}
		return all
	})
	Equal(f, "loads in the whole fleet", f.loads.Load(), 2)
	Equal(f, "the new password stays for its whole TTL", writer.hasLastingEntry(), true)
}

// The instances are Strict, so that the write has reached them all when it returns.
func checkRecentlyWritten(f *fleet, prepare func(*instance) func(context.Context) error) {
	f.avoidsLateStandby = true
	writer, other := f.start(), f.start()
	write := prepare(writer)
	writer.cacheOldPassword()
	other.cacheOldPassword()
	f.primaryLoads.Store(0)

	f.db.whileBehind(f.T, func() {
		began := time.Now()
		f.db.changePassword(f.T, f.account)
		Must(f, write(f.Context()))
		for _, in := range []*instance{f.start(), other, writer} {
			password := in.password()
			f.skipIfTooSlow(began, replicaLag)
			Equal(f, "the password while the standby is behind", password, newPassword)
		}
	})

	Eventually(f, "the password is loaded from the standby again", func() bool {
		Equal(f, "the password", other.password(), newPassword)
		return other.hasLastingEntry()
	})
	Equal(f, "loads from the primary", f.primaryLoads.Load(), 1)
}

// The pages have no ReplicaLag of their own, and nobody writes to them.
func checkPage(f *fleet) {
	startPages := func() (read func() string) {
		in := f.start()
		pages, err := cache.New(in.client, "pages", options{TTL: ttl, ReplicaLag: -1})
		Must(f, err)
		render := func(ctx context.Context, account int64) (string, error) {
			return in.passwords.GetOrLoad(ctx, account, f.load)
		}
		return func() string {
			page, err := pages.GetOrLoad(f.Context(), f.account, render)
			Must(f, err)
			return page
		}
	}

	var readers []func() string
	f.db.whileBehind(f.T, func() {
		began := time.Now()
		f.db.changePassword(f.T, f.account)
		Must(f, f.start().passwords.Delete(f.Context(), f.account))
		readers = append(readers, startPages(), startPages())
		for _, read := range readers {
			Equal(f, "the page while the standby is behind", read(), oldPassword)
		}
		f.skipIfTooSlow(began, replicaLag)
	})
	for _, read := range readers {
		Eventually(f, "the page has the new password", func() bool { return read() == newPassword })
	}
	Equal(f, "loads of the password", f.loads.Load(), 2)
}

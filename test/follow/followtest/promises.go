package followtest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/follow"
	"github.com/corral/corral/internal/testenv/faultnet"
	"github.com/corral/corral/internal/testenv/redistest"
)

// ShortLag is a MaxLag that is short enough for a test to wait out, and long enough for a busy
// machine.
const ShortLag = 2 * time.Second

// Promises runs the checks that every source must pass. open returns a Database that is set up for
// each check, on a server of its own if ownServer is true.
func Promises(t *testing.T, open func(t *testing.T, ownServer bool) Database) {
	for name, check := range map[string]func(*Fleet){
		"rows":                  checkRows,
		"tags":                  checkTags,
		"case is ignored":       checkColumnThatIgnoresCase,
		"numbers as strings":    checkStringKeysOfANumber,
		"nil for no row":        checkNilForNoRow,
		"ignored columns":       checkIgnoredColumns,
		"derived values":        checkDerivedValues,
		"derived from absence":  checkDerivedFromAbsence,
		"derived from variants": checkDerivedFromVariants,
		"derived and stalled":   checkDerivedWithStalledFollower,
		"whole tables":          checkWholeTables,
		"failing rules":         checkFailingRules,
		"handover":              checkHandover,
		"leader cut off":        checkLeaderCutOff,
		"leader without Redis":  checkLeaderWithoutRedis,
		"Redis outage":          checkRedisOutage,
		"database restart":      checkDatabaseRestart,
		"newer rules":           checkNewerRules,
		"a gap in one rule":     checkGapInOneRule,
		"another prefix":        checkAnotherPrefix,
		"quiet database":        checkQuietDatabase,
		"silent database":       checkSilentDatabase,
		"missing parts":         checkMissingParts,
		"a new KeyFunc":         checkNewKeyFunc,
		"Redis goes back":       checkRedisGoesBack,
		"renamed for a while":   checkRenamedForAWhile,
		"a hung rule":           checkHungRule,
		"a canary":              checkCanary,
		"three Versions":        checkThreeVersions,
		"two KeyFuncs":          checkChangedKeyFunc,
		"relay's reader dies":   checkRelayReaderDies,
		"relaying leader dies":  checkRelayingLeaderDies,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			check(NewFleet(t, open(t, name == "database restart")))
		})
	}
	runSafetyChecks(t, open)
}

func checkRows(f *Fleet) {
	start := func() (*Instance, *cache.Cache[string, string]) {
		in := f.Launch()
		byEmail := NewCache(in, "emails", cache.Options[string, string]{})
		return in.Follow(follow.Keys(byEmail, "users", "email")).Synced(), byEmail
	}
	before := f.Launch()
	before.Want(1, "Ada")
	f.Run("UPDATE users SET name = 'Ada 2' WHERE id = 1")
	a, _ := start()
	b, byEmail := start()
	redistest.Equal(f.T, "leaders", [2]bool{a.Status().Leader, b.Status().Leader}, [2]bool{true, false})
	redistest.Equal(f.T, "in Stats", a.Client.Stats().Followers[Name].Leader, true)
	b.Want(1, "Ada 2") // The row changed before anybody followed.
	b.SetSentinel()

	b.Want(2, "Bob")
	b.Want(3, Absent)
	b.Want(4, Absent)
	emails := []string{"ada@example.com", "new@example.com", "other@example.com"}
	Fill(b, byEmail, emails...)
	f.Run("INSERT INTO users VALUES (3, NULL, 'Cy')", "UPDATE users SET id = 4 WHERE id = 2",
		"UPDATE users SET name = 'Ada 3', email = 'new@example.com' WHERE id = 1")
	redistest.Must(f.T, f.Open("UPDATE users SET name = 'rolled back' WHERE id = 9").Rollback())
	b.Synced()
	for id, name := range map[int64]string{1: "Ada 3", 2: Absent, 3: "Cy", 4: "Bob"} {
		b.Want(id, name)
	}
	WantLeft(b, byEmail, "[other@example.com]", emails...)

	f.Run("DELETE FROM users WHERE id = 3")
	b.Await(3, Absent) // The removal arrives without a Sync.
	before.Await(1, "Ada 3")
	b.WantCleared(false)
	redistest.Equal(f.T, "errors", errors.Join(a.Status().Err, b.Status().Err), nil)
}

func checkTags(f *Fleet) {
	f.Run("INSERT INTO items VALUES (1, 1)")
	a, b := f.Launch(), f.Launch()
	lists, rule := Lists(a)
	elsewhere, _ := Lists(b)
	a.Follow(rule).Synced()
	Fill(a, lists, 1, 2, 3)
	f.Run("UPDATE items SET owner_id = 2")
	WantLeft(a.Synced(), lists, "[3]", 1, 2, 3)

	none := func(context.Context, int) (string, error) { return "", cache.ErrNotFound }
	Read(a, lists, 4, none)
	Read(a, lists, 5, none)
	redistest.Equal(f.T, "absence from L2", Read(b, elsewhere, 5, constant), Absent)
	f.Run("INSERT INTO items VALUES (2, 4), (3, 5)")
	redistest.Equal(f.T, "absence after an insert", Read(a.Synced(), lists, 4, constant), "cached")
	redistest.Eventually(f.T, "it leaves another L1", func() bool { return Read(b, elsewhere, 5, constant) == "cached" })
	WantLeft(a, lists, "[3]", 3)
}

func checkWholeTables(f *Fleet) {
	a := f.Launch()
	all := NewCache(a, "all", cache.Options[int, string]{})
	a.FollowWith(follow.Options{MaxKeys: 10}, follow.All(all, "items")).Synced()
	a.SetSentinel()
	Fill(a, all, 1)
	f.Run("INSERT INTO items VALUES (1, 1)")
	WantLeft(a.Synced(), all, "[]", 1)
	a.WantCleared(false)

	rows := make([]string, 11)
	for i := range rows {
		rows[i] = fmt.Sprintf("(%d, NULL, 'many')", 100+i)
	}
	f.Run("INSERT INTO users VALUES " + strings.Join(rows, ", "))
	a.Synced().WantCleared(true)

	a.Want(1, "Ada")
	f.Run("TRUNCATE users")
	a.Synced().Want(1, Absent)
}

func checkFailingRules(f *Fleet) {
	a := f.Launch()
	c := NewCache(a, "failing", cache.Options[int, string]{})
	a.Follow(follow.KeysFunc(c, "items", func(r follow.Row) ([]int, error) {
		switch r.Text("id") {
		case "1":
			return nil, errors.New("no good")
		case "2":
			panic("worse")
		case "3":
			r.Text("colour")
		}
		if r.IsNull("owner_id") {
			return []int{8}, nil
		}
		return nil, nil
	})).Synced()
	a.SetSentinel()
	for id, cause := range []string{1: "no good", 2: "worse", 3: "has no column"} {
		Fill(a, c, 7, 8)
		f.Run(fmt.Sprintf("INSERT INTO items VALUES (%d, NULL)", id))
		a.Synced()
		if cause == "" {
			WantLeft(a, c, "[7]", 7, 8)
			continue
		}
		WantLeft(a, c, "[]", 7, 8)
		a.AwaitErr(cause)
	}
	a.WantCleared(false)
	redistest.Equal(f.T, "lines logged", a.Log.Count("a rule has failed"), 1)
}

func checkHandover(f *Fleet) {
	leader := f.Start()
	leader.SetSentinel()
	for i := range 2 {
		next := f.Start()
		next.Read(1)
		// The leader closes in the middle of a delivery.
		held := leader.Net.HoldRequest(faultnet.Script("delete"))
		f.Run(fmt.Sprintf("UPDATE users SET name = 'Ada %d' WHERE id = 1", i))
		redistest.Receive(f.T, held.Reached())
		closed := redistest.Go(leader.Close)
		held.Release()
		redistest.Must(f.T, redistest.Receive(f.T, closed))
		f.Run(fmt.Sprintf("UPDATE users SET name = 'Bob %d' WHERE id = 2", i))
		next.Synced().Want(1, fmt.Sprint("Ada ", i))
		next.Want(2, fmt.Sprint("Bob ", i))
		next.WantCleared(false)
		redistest.Equal(f.T, "it leads", next.Status().Leader, true)
		redistest.Equal(f.T, "Sync after Close", leader.TrySync(), follow.ErrClosed)
		leader = next
	}
}

func checkLeaderCutOff(f *Fleet) {
	a, b := f.Start(), f.Start()
	b.SetSentinel()
	b.Want(1, "Ada")
	undelivered := a.Net.HoldRequest(faultnet.Script("delete"))
	f.Run("UPDATE users SET name = 'Ada 2' WHERE id = 1")
	redistest.Receive(f.T, undelivered.Reached())
	a.Crash()
	b.Synced().Want(1, "Ada 2")
	b.WantCleared(!f.Replays)
}

func checkLeaderWithoutRedis(f *Fleet) {
	f.MaxLag = ShortLag
	lasting := follow.Options{MaxLag: 2 * ShortLag}
	a := f.Launch().FollowWith(lasting).Synced()
	b := f.Launch().FollowWith(lasting).Synced()
	b.Want(1, "Ada")
	b.SetSentinel()
	a.Net.Reset(faultnet.All)
	f.Run("UPDATE users SET name = 'Ada 2' WHERE id = 1")
	b.Synced().Want(1, "Ada 2")
	b.WantCleared(false)
	redistest.Equal(f.T, "leaders", [2]bool{a.Status().Leader, b.Status().Leader}, [2]bool{false, true})
}

func checkRedisOutage(f *Fleet) {
	a, reader := f.Start(), f.Launch()
	reader.Want(1, "Ada")
	a.SetSentinel()
	a.Net.Reset(faultnet.All)
	f.Run("UPDATE users SET name = 'Ada 2' WHERE id = 1")
	redistest.Eventually(f.T, "the removal is pending", func() bool { return a.Client.Status().Pending > 0 })
	a.AwaitErr("Redis is unavailable")
	a.Net.Heal()
	a.Synced().Want(1, "Ada 2")
	reader.Await(1, "Ada 2")
	a.WantCleared(false)
}

func checkDatabaseRestart(f *Fleet) {
	a := f.Start()
	a.Want(1, "Ada")
	a.Relay.Hold("")
	f.Run("UPDATE users SET name = 'Ada 2' WHERE id = 1")
	f.Restart(func() {
		a.Relay.HangUp()
		a.Relay.Release()
		redistest.Eventually(f.T, "Status has an error", func() bool { return a.Status().Err != nil })
		f.Launch().Follow() // This instance starts while the database is down.
	})
	a.Synced().Want(1, "Ada 2")
}

func checkNewerRules(f *Fleet) {
	old := f.Start()
	old.SetSentinel()
	newer := f.Launch()
	lists, rule := Lists(newer)
	Fill(newer, lists, 1)
	f.Run("INSERT INTO items VALUES (1, 1)")
	old.Synced()
	newer.Relay.Hold("") // The newer instance cannot take over yet.
	newer.Follow(rule).AwaitErr("the leader lacks")
	redistest.Equal(f.T, "the old one leads", old.Synced().Status().Leader, true)
	newer.Relay.Release()

	WantLeft(newer.Synced(), lists, "[]", 1)
	redistest.Equal(f.T, "the newer one leads", newer.Status().Leader, true)
	f.Start().WantCleared(false)
	redistest.Equal(f.T, "and goes on leading", newer.Synced().Status().Leader, true)
}

// The stream continues through a leader that lacks one rule, so only that rule's cache misses
// changes.
func checkGapInOneRule(f *Fleet) {
	start := func() (*Instance, *cache.Cache[int, string]) {
		in := f.Launch()
		lists, rule := Lists(in)
		return in.Follow(rule).Synced(), lists
	}
	first, lists := start()
	Fill(first, lists, 1)
	first.SetSentinel()
	lacking := f.Start()
	redistest.Must(f.T, first.Close())
	f.Run("INSERT INTO items VALUES (1, 1)")
	lacking.Synced()
	f.AwaitForgotten()
	third, lists := start()
	WantLeft(third, lists, "[]", 1)
	third.WantCleared(false)
}

func checkAnotherPrefix(f *Fleet) {
	f.Start()
	f.Prefix = "other"
	f.MaxLag = ShortLag
	stranger := f.Launch().Follow()
	stranger.AwaitErr("another Redis or Prefix")
	stranger.Want(1, "Ada")
	f.Run("UPDATE users SET name = 'Ada 2' WHERE id = 1")
	time.Sleep(ShortLag)
	stranger.Want(1, "Ada 2")
}

func checkQuietDatabase(f *Fleet) {
	f.MaxLag = ShortLag
	f.Start()
	b := f.Start()
	b.SetSentinel()
	// A try fails only if a busy machine delays a checkpoint, so some try succeeds.
	redistest.Eventually(f.T, "an entry outlives MaxLag", func() bool {
		loads := b.Loads(9)
		for began := time.Now(); time.Since(began) < ShortLag*3/2; time.Sleep(20 * time.Millisecond) {
			b.SetSentinel()
		}
		return b.Loads(9) == loads && b.Status().Lag < ShortLag
	})
}

func checkSilentDatabase(f *Fleet) {
	f.MaxLag = ShortLag
	a := f.Start(func(o *cache.Options[int64, string]) { o.StaleIfError = time.Hour })
	noL1 := f.Launch(func(o *cache.Options[int64, string]) { o.LocalBytes = -1 })
	lifted := f.Launch()
	for _, in := range []*Instance{a, noL1, lifted} {
		in.Relay.Hold("")
	}
	noL1.Follow()
	lifted.FollowWith(follow.Options{MaxLag: -1})
	a.Want(1, "Ada")
	a.Want(2, "Bob")
	a.SetSentinel()
	f.Run("UPDATE users SET name = 'changed' WHERE id < 3")
	time.Sleep(ShortLag)

	lifted.Want(2, "Bob")
	noL1.Want(2, "changed")
	ctx, wasStale := cache.TrackStale(context.Background())
	name, err := a.Users.GetOrLoad(ctx, 1, func(context.Context, int64) (string, error) { return "", errors.New("down") })
	redistest.Equal(f.T, "in place of a failed load", fmt.Sprint(name, err, wasStale()), "Ada<nil> true")
	a.Await(1, "changed") // The key is loaded again after the pause that follows a failed load.
	redistest.Eventually(f.T, "Status reports the lag", func() bool { return a.Status().Err != nil && a.Status().Lag >= ShortLag })

	redistest.Must(f.T, noL1.Close())
	redistest.Equal(f.T, "an old entry is served after Close", Has(noL1, noL1.Users, 9), true)
	a.Relay.Release()
	a.Synced()
}

func checkMissingParts(f *Fleet) {
	a, b := f.Start(), f.Start()
	a.Want(1, "Ada")
	f.Run("ALTER TABLE users RENAME TO people")
	b.WantWrongSetup("RENAME TO")
	f.Run("ALTER TABLE people RENAME TO users", "UPDATE users SET name = 'Ada 2' WHERE id = 1")
	a.Synced().Want(1, "Ada 2")

	f.Run("ALTER TABLE users RENAME COLUMN id TO number")
	f.Run(strings.Replace(a.WantWrongSetup("has no column"), "its_new_name", "number", 1))
	b.Synced()

	misfit := f.Launch()
	misfit.Follow(follow.Keys(misfit.Users, "users", "email"))
	fix := misfit.WantWrongSetup("does not fit a key of type int64")
	if !strings.Contains(fix, "bigint") {
		f.T.Errorf("the fix is %q", fix)
	}
	f.Run("UPDATE users SET name = 'Ada 3' WHERE id = 1")
	a.Synced().Want(1, "Ada 3") // The other rules still work.
}

func checkNewKeyFunc(f *Fleet) {
	start := func(version string) (*Instance, *cache.Cache[int64, string]) {
		in := f.Launch()
		c := NewCache(in, "c", cache.Options[int64, string]{
			Version: version,
			KeyFunc: func(id int64) string { return fmt.Sprint(version, id) },
		})
		return in.Follow(follow.Keys(c, "users", "id")).Synced(), c
	}
	start("old")
	newer, c := start("new")
	Fill(newer, c, 1)
	f.Run("UPDATE users SET name = 'Ada 2' WHERE id = 1")
	WantLeft(newer.Synced(), c, "[]", 1)
}

// Redis loses a removal, and no instance that saw the removal is still running.
func checkRedisGoesBack(f *Fleet) {
	f.Redis = redistest.Real(f.T)
	a, server := f.Start(), f.Redis.Servers[0]
	a.Want(1, "Ada")
	redistest.Must(f.T, server.Admin.Save(f.T.Context()).Err())
	f.Run("UPDATE users SET name = 'Ada 2' WHERE id = 1")
	a.Synced().Synced()
	redistest.Must(f.T, errors.Join(a.Close(), a.Client.Close(), server.Restart()))
	f.Start().Want(1, "Ada 2")
}

// The leader drops a change while the table is renamed, and its successor finds the old name
// restored.
func checkRenamedForAWhile(f *Fleet) {
	a := f.Start()
	a.Want(1, "Ada")
	f.Run("ALTER TABLE users RENAME TO people")
	a.WantWrongSetup("RENAME TO")
	f.Run("UPDATE people SET name = 'Ada 2' WHERE id = 1")
	a.WantWrongSetup("RENAME TO")
	redistest.Must(f.T, a.Close())
	f.Run("ALTER TABLE people RENAME TO users")
	f.Start().Want(1, "Ada 2")
}

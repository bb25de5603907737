package binlog_test

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/corral/corral/follow"
	"github.com/corral/corral/follow/binlog"
	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/test/follow/followtest"
)

// A wiretap dials a follower's connections, and records what passes through them.
type wiretap struct {
	mu    sync.Mutex
	conns []*tappedConn
}

// A tappedConn is one of a wiretap's connections. The wiretap's mutex guards its fields.
type tappedConn struct {
	net.Conn
	tap            *wiretap
	sent, received []byte
	isDump         bool // The follower has asked for the log on this connection.
	muted          bool // Whatever arrives is dropped.
	closed         bool
}

// useHook makes the instances that start later call beforeConnect.
func (f *fleet) useHook(beforeConnect func(context.Context, *mysql.Config) error) {
	f.Source = func(addr string) follow.Source {
		return binlog.NewSource(f.dsn(addr), binlog.Options{BeforeConnect: beforeConnect})
	}
}

// useWiretap makes the instances that start later dial through a new wiretap, with params as the
// parameters of their DSN.
func (f *fleet) useWiretap(params ...string) *wiretap {
	tap := new(wiretap)
	f.Source = func(addr string) follow.Source {
		return binlog.NewSource(f.dsn(addr)+"?"+strings.Join(params, "&"), binlog.Options{
			BeforeConnect: func(_ context.Context, config *mysql.Config) error {
				config.DialFunc = tap.dial
				return nil
			},
		})
	}
	return tap
}

func (w *wiretap) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	tapped := &tappedConn{Conn: conn, tap: w}
	w.conns = append(w.conns, tapped)
	return tapped, nil
}

// count returns the number of connections, open or closed, that match.
func (w *wiretap) count(matches func(*tappedConn) bool) (n int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, conn := range w.conns {
		if matches(conn) {
			n++
		}
	}
	return n
}

func (w *wiretap) dialed() int { return w.count(func(*tappedConn) bool { return true }) }
func (w *wiretap) open() int   { return w.count(func(c *tappedConn) bool { return !c.closed }) }
func (w *wiretap) dumps() int  { return w.count(func(c *tappedConn) bool { return c.isDump }) }

// sentOn returns the number of connections on which the follower has sent text.
func (w *wiretap) sentOn(text string) int {
	return w.count(func(c *tappedConn) bool { return bytes.Contains(c.sent, []byte(text)) })
}

// awaitStreamed waits until the follower has received text as a part of the log.
func (w *wiretap) awaitStreamed(t *testing.T, text string) {
	t.Helper()
	Eventually(t, "the follower receives "+text, func() bool {
		return w.count(func(c *tappedConn) bool { return c.isDump && bytes.Contains(c.received, []byte(text)) }) > 0
	})
}

// eachDump calls visit for each connection on which the follower has asked for the log.
func (w *wiretap) eachDump(visit func(*tappedConn)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, conn := range w.conns {
		if conn.isDump {
			visit(conn)
		}
	}
}

func (c *tappedConn) Read(p []byte) (int, error) {
	for {
		n, err := c.Conn.Read(p)
		c.tap.mu.Lock()
		if c.muted {
			n = 0
		}
		c.received = append(c.received, p[:n]...)
		c.tap.mu.Unlock()
		if n > 0 || err != nil {
			return n, err
		}
	}
}

func (c *tappedConn) Write(p []byte) (int, error) {
	// A command has a length of three bytes, the sequence number 0, and then its code.
	const comBinlogDump, comBinlogDumpGTID = 0x12, 0x1e
	c.tap.mu.Lock()
	c.sent = append(c.sent, p...)
	if len(p) > 4 && p[3] == 0 && (p[4] == comBinlogDump || p[4] == comBinlogDumpGTID) {
		c.isDump = true
	}
	c.tap.mu.Unlock()
	return c.Conn.Write(p)
}

func (c *tappedConn) Close() error {
	c.tap.mu.Lock()
	c.closed = true
	c.tap.mu.Unlock()
	return c.Conn.Close()
}

// These are conditions on the server's list of connections.
const (
	dumpConnections    = "command LIKE 'Binlog Dump%'"
	controlConnections = "command NOT LIKE 'Binlog Dump%'"
)

// followerConnections returns a query's FROM clause for the connections of the follower's account.
func (f *fleet) followerConnections() string {
	return " FROM information_schema.processlist WHERE user = '" + f.name + "'"
}

// newestConnection returns the id of the follower's latest connection of one kind.
func (f *fleet) newestConnection(kind string) int {
	f.T.Helper()
	query := "SELECT coalesce(max(id), 0)" + f.followerConnections() + " AND " + kind
	Eventually(f.T, "the follower has a connection with "+kind, func() bool { return f.Count(query) > 0 })
	return f.Count(query)
}

// renameUser commits a new name for a user.
func (f *fleet) renameUser(id int64, name string) {
	f.T.Helper()
	f.Run(renameUserSQL(id, name))
}

func renameUserSQL(id int64, name string) string {
	return fmt.Sprintf("UPDATE users SET name = '%s' WHERE id = %d", name, id)
}

// wantFollowing checks that a change of one row removes that row's key, and does not clear.
func (f *fleet) wantFollowing(in *followtest.Instance) {
	f.T.Helper()
	in.Synced().SetSentinel()
	name := in.Read(2) + "+"
	f.renameUser(2, name)
	in.Synced().Want(2, name)
	in.WantCleared(false)
}

func TestKilledConnectionCostsNoClear(t *testing.T) {
	t.Parallel()
	for name, kind := range map[string]string{"dump": dumpConnections, "control": controlConnections} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, sharedServer(t))
			tap := f.useWiretap()
			a := f.Start()
			a.SetSentinel()
			a.Want(1, "Ada")

			killed := f.newestConnection(kind)
			f.Run(fmt.Sprint("KILL ", killed))
			Eventually(t, "the connection ends", func() bool {
				return f.Count(fmt.Sprint("SELECT count(*)", f.followerConnections(), " AND id = ", killed)) == 0
			})
			f.renameUser(1, "Ada 2")
			a.Synced().Want(1, "Ada 2")
			a.WantCleared(false)
			Equal(t, "open connections", tap.open(), 2)
		})
	}
}

// The control connection still works, so only a timeout on the dump can end the term.
func TestSilentDumpIsGivenUp(t *testing.T) {
	t.Parallel()
	f := newFleet(t, sharedServer(t))
	f.MaxLag = followtest.ShortLag
	tap := f.useWiretap()
	a := f.Start()
	a.SetSentinel()
	a.Want(1, "Ada")
	tap.eachDump(func(c *tappedConn) { c.muted = true })
	f.renameUser(1, "Ada 2")
	a.Synced().Want(1, "Ada 2")
	a.WantCleared(false)
}

func TestLaterLeaderContinuesWhereTheLastClosed(t *testing.T) {
	t.Parallel()
	f := newFleet(t, sharedServer(t))
	a := f.Start()
	a.SetSentinel()
	a.Want(1, "Ada")
	a.Want(3, followtest.Absent)
	Must(t, a.Close())

	f.renameUser(1, "Ada 2")
	f.Run("INSERT INTO users VALUES (3, NULL, 'Cy')")
	b := f.Start()
	b.Want(1, "Ada 2")
	b.Want(3, "Cy")
	b.WantCleared(false)
}

// The server never sees the first leader's connections close, so it must time them out.
func TestCutOffLeaderLosesItsLock(t *testing.T) {
	t.Parallel()
	f := newFleet(t, sharedServer(t))
	f.MaxLag = followtest.ShortLag
	a := f.Start()
	a.SetSentinel()
	a.Want(1, "Ada")
	a.Relay.Hold("")
	f.renameUser(1, "Ada 2")

	// Its entries never go stale, so only a removal can make this instance load again.
	b := f.Launch().FollowWith(follow.Options{MaxLag: -1}).Synced()
	Equal(t, "leaders", [2]bool{a.Status().Leader, b.Status().Leader}, [2]bool{false, true})
	b.Want(1, "Ada 2")
	b.WantCleared(false)

	a.Relay.Release()
	f.wantFollowing(b)
}

func TestStandbyHoldsNoConnection(t *testing.T) {
	t.Parallel()
	f := newFleet(t, sharedServer(t))
	leaders := f.useWiretap()
	f.Start()
	standbys := f.useWiretap()
	f.wantFollowing(f.Start())
	Equal(t, "the standby's connections", standbys.open(), 0)
	Equal(t, "the leader's connections", leaders.open(), 2)
	Equal(t, "the leader's dials", leaders.dialed(), 2)
}

// sourceGoroutines returns the stacks of the goroutines that have a label with value, and that run
// the code of the source or its drivers. A goroutine inherits the labels of the one that starts it.
func sourceGoroutines(value string) []string {
	var profile strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&profile, 1)
	return slices.DeleteFunc(strings.Split(profile.String(), "\n\n"), func(stack string) bool {
		runs := func(code string) bool { return strings.Contains(stack, code) }
		packages := []string{"corral/follow/binlog.", "go-mysql-org", "go-sql-driver", "database/sql"}
		return !strings.Contains(stack, value) || !slices.ContainsFunc(packages, runs)
	})
}

func TestCloseLeavesNothingAndKillsNothing(t *testing.T) {
	t.Parallel()
	f := newFleet(t, sharedServer(t))
	tap := f.useWiretap()
	a := f.Launch()
	pprof.Do(t.Context(), pprof.Labels("fleet", f.name), func(context.Context) { a.Follow() })
	a.Synced().Relay.HangUp() // A term that fails must leave nothing either.
	f.wantFollowing(a)
	Equal(t, "the leader has goroutines", len(sourceGoroutines(f.name)) > 0, true)

	dialed := tap.dialed()
	Must(t, a.Close())
	Equal(t, "open connections", tap.open(), 0)
	Equal(t, "dials by Close", tap.dialed()-dialed, 0)
	Equal(t, "connections that sent KILL", tap.sentOn("KILL"), 0)
	Eventually(t, "no goroutine is left", func() bool { return len(sourceGoroutines(f.name)) == 0 })
	Eventually(t, "the server has no connection left", func() bool { return f.Count("SELECT count(*)"+f.followerConnections()) == 0 })
}

// wantPromptClose checks that Close does not wait for a connection to time out, which takes 10 s.
func wantPromptClose(t *testing.T, in *followtest.Instance) {
	t.Helper()
	began := time.Now()
	Must(t, Receive(t, Go(in.Close)))
	if took := time.Since(began); took > 5*time.Second {
		t.Errorf("Close took %v", took)
	}
}

func TestCloseDoesNotWaitForASilentServer(t *testing.T) {
	t.Parallel()
	// Each value is the number of the dial at which the server goes silent.
	for name, silentFrom := range map[string]int{"first handshake": 1, "second handshake": 2, "leading": 3} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, sharedServer(t))
			a, tap := f.Launch(), new(wiretap)
			f.useHook(func(_ context.Context, config *mysql.Config) error {
				if tap.dialed()+1 == silentFrom {
					a.Relay.Hold("")
				}
				config.DialFunc = tap.dial
				return nil
			})
			a.Follow()
			if name == "leading" {
				a.Synced().Relay.Hold("")
				wantSyncToWait(a)
			} else {
				Eventually(t, "the follower dials", func() bool { return tap.dialed() >= silentFrom })
			}

			wantPromptClose(t, a)
			Equal(t, "open connections", tap.open(), 0)
		})
	}
}

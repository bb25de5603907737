package binlog_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/follow"
	"github.com/corral/corral/follow/binlog"
	"github.com/corral/corral/internal/testenv/mysqlproc"
	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/test/follow/followtest"
)

// wantWrongSetting checks that Sync and Status name a setting, and offer the outbox to those who
// cannot change it. It returns the SQL that the error offers as a fix.
func wantWrongSetting(in *followtest.Instance, setting string) (fix string) {
	in.Fleet.T.Helper()
	in.WantWrongSetup("outbox")
	return in.WantWrongSetup(setting)
}

// newNamedFleet is like newFleet, for a database that a server's settings name.
func newNamedFleet(t *testing.T, server *mysqlproc.Server, name string) *fleet {
	f := &fleet{server: server, name: name}
	f.Fleet = followtest.NewFleet(t, f.createDatabase(t))
	return f
}

// restartWith restarts the server with more settings.
func (f *fleet) restartWith(settings ...string) {
	f.T.Helper()
	f.Run("FLUSH ENGINE LOGS") // The crash must not undo a commit.
	f.server.Crash()
	Must(f.T, f.server.Restart(settings...))
	Eventually(f.T, "the pool has a new connection", func() bool { return f.Ping() == nil })
}

// The log continues afterwards as if nothing had happened, but it lacks a change.
func TestBinaryLogIsOffForAWhile(t *testing.T) {
	t.Parallel()
	f := newFleet(t, ownServer(t))
	a := f.Start()
	a.Want(1, "Ada")
	f.restartWith("--skip-log-bin")
	wantWrongSetting(a, "log_bin")
	f.renameUser(1, "Ada 2")
	if mysqlproc.IsMariaDB() {
		f.restartWith("--log-bin=binlog", "--binlog-optimize-thread-scheduling=OFF")
		wantWrongSetting(a, "binlog_optimize_thread_scheduling")
	}
	f.restartWith("--log-bin=binlog", "--loose-binlog-optimize-thread-scheduling=ON")
	a.Synced().Want(1, "Ada 2")
	f.wantFollowing(a)
}

// In each list, one name contains the name of the other database.
func TestLogFilters(t *testing.T) {
	t.Parallel()
	for setting, c := range map[string]struct{ listed, logged, leftOut string }{
		"binlog_do_db":     {listed: "shop_eu", logged: "shop_eu", leftOut: "shop"},
		"binlog_ignore_db": {listed: "shop_eu", logged: "shop", leftOut: "shop_eu"},
	} {
		t.Run(setting, func(t *testing.T) {
			t.Parallel()
			server := ownServer(t, "--"+setting+"=first", "--"+setting+"="+c.listed, "--"+setting+"=last")
			wantWrongSetting(newNamedFleet(t, server, c.leftOut).Launch().Follow(), setting)
			f := newNamedFleet(t, server, c.logged)
			f.wantFollowing(f.Start())
		})
	}
}

func TestReplicaThatDoesNotLogWhatItApplies(t *testing.T) {
	t.Parallel()
	setting := either("log_slave_updates", "log_replica_updates")
	p := newReplicaPair(t, "--"+setting+"=OFF")
	f := p.replicaFleet()
	a := f.Launch().Follow()
	wantWrongSetting(a, setting)

	// The setting does not matter on a server that does not replicate.
	p.onReplica("STOP REPLICA")
	f.wantFollowing(a)
	f.purgeLog() // MySQL counts the changes that it has not logged among the purged ones.
	a.Synced().WantCleared(false)
	a.Want(1, "Ada")

	p.onReplica("START REPLICA")
	p.renameUser(1, "Ada 2")
	p.awaitReplica()
	wantWrongSetting(a, setting)
	p.onReplica("STOP REPLICA; RESET REPLICA ALL")
	a.Synced().Want(1, "Ada 2")
}

func TestSettingsAndPrivileges(t *testing.T) {
	t.Parallel()
	runInTurn(t, ownServer(t), []serverCase{
		{"binlog_format at the start", checkMixedFormatAtTheStart},
		{"binlog_format later", checkMixedFormatLater},
		{"gtid_mode", checkGTIDModeOff},
		{"REPLICATION SLAVE", func(f *fleet) {
			checkMissingPrivilege(f, "REPLICATION SLAVE", "REVOKE REPLICATION SLAVE ON *.* FROM $")
		}},
		{"REPLICATION CLIENT", func(f *fleet) {
			checkMissingPrivilege(f, "REPLICATION CLIENT", "REVOKE REPLICATION CLIENT ON *.* FROM $")
		}},
		{"SELECT", func(f *fleet) { checkMissingPrivilege(f, "SELECT", "REVOKE SELECT ON $.* FROM $") }},
		{"SELECT on another table", func(f *fleet) {
			checkMissingPrivilege(f, "SELECT", "REVOKE SELECT ON $.* FROM $; GRANT SELECT ON items TO $")
		}},
		{"SELECT on some columns", func(f *fleet) {
			checkMissingPrivilege(f, "SELECT", "REVOKE SELECT ON $.* FROM $; GRANT SELECT (id, name) ON users TO $")
		}},
		{"SELECT on the table alone", func(f *fleet) {
			f.Run(strings.ReplaceAll("REVOKE SELECT ON $.* FROM $; GRANT SELECT ON users TO $", "$", f.name))
			f.wantFollowing(f.Start())
		}},
		{"takeover without a privilege", checkTakeoverWithoutPrivilege},
		{"view", checkView},
	})
}

func (f *fleet) setMixedFormat() {
	f.Run("SET GLOBAL binlog_format = MIXED")
	f.T.Cleanup(func() { f.Run("SET GLOBAL binlog_format = ROW") })
}

func checkMixedFormatAtTheStart(f *fleet) {
	f.setMixedFormat()
	a := f.Launch().Follow()
	fix := wantWrongSetting(a, "binlog_format")
	wantWrongSetting(f.Launch().Follow(), "binlog_format") // Every instance has the error.
	f.Run(fix)
	a.Synced()
}

func checkMixedFormatLater(f *fleet) {
	a := f.Start()
	a.Want(1, "Ada")
	f.setMixedFormat()
	fix := wantWrongSetting(a, "binlog_format")
	_, err := connect(f.T, f.server.DSN("", f.name)).Exec(renameUserSQL(1, "Ada 2"))
	Must(f.T, err)
	f.Run(fix)
	a.Synced().Want(1, "Ada 2")
	f.wantFollowing(a)
}

func checkGTIDModeOff(f *fleet) {
	f.skipOnMariaDB()
	setModes := func(modes ...string) {
		for _, mode := range modes {
			f.Run("SET GLOBAL gtid_mode = " + mode)
		}
	}
	a := f.Start()
	a.Want(1, "Ada")
	setModes("ON_PERMISSIVE", "OFF_PERMISSIVE", "OFF")
	f.renameUser(1, "Ada 2")
	wantWrongSetting(a, "gtid_mode")
	Must(f.T, a.Close())

	b := f.Launch().Follow()
	if fix := wantWrongSetting(b, "gtid_mode"); fix != "" {
		f.Run(fix)
	} else {
		setModes("OFF_PERMISSIVE", "ON_PERMISSIVE", "ON")
	}
	b.Synced().Want(1, "Ada 2")
	f.wantFollowing(b)
}

// In revoke, $ stands for the name of the database and of the account.
func checkMissingPrivilege(f *fleet, privilege, revoke string) {
	f.Run(strings.ReplaceAll(revoke, "$", f.name))
	a := f.Launch().Follow()
	fix := a.WantWrongSetup(privilege)
	if !strings.HasPrefix(fix, "GRANT ") || !strings.Contains(fix, privilege) {
		f.T.Fatalf("the fix is %q, want a GRANT of %s", fix, privilege)
	}
	f.Run(fix)
	f.wantFollowing(a)
}

// The leader's connections keep their privileges. An instance with a further rule would take over,
// but must first find out that it could not lead.
func checkTakeoverWithoutPrivilege(f *fleet) {
	tap := f.useWiretap()
	leader := f.Start()
	f.Run("REVOKE REPLICATION SLAVE ON *.* FROM " + f.name)
	f.useWiretap()
	newer := f.Launch()
	_, rule := followtest.Lists(newer)
	newer.Follow(rule).AwaitErr("GRANT REPLICATION SLAVE")
	Must(f.T, newer.Close())
	f.wantFollowing(leader)
	Equal(f.T, "the leader's requests for the log", tap.dumps(), 1)
}

// The log has the rows of a view's tables, and never the view's name.
func checkView(f *fleet) {
	f.Run("CREATE VIEW people AS SELECT * FROM users")
	a := f.Launch()
	people := followtest.NewCache(a, "people", cache.Options[int, string]{})
	a.Follow(follow.Keys(people, "people", "id")).WantWrongSetup("view")
}

func TestDSNWithNoDatabase(t *testing.T) {
	t.Parallel()
	f := newFleet(t, sharedServer(t))
	f.Source = func(addr string) follow.Source {
		return binlog.Source(fmt.Sprintf("%s:%s@tcp(%s)/", f.name, followerPassword, addr))
	}
	a := f.Launch()
	opts := follow.Options{Name: followtest.Name}
	_, err := follow.Start(f.Source(f.Addr), opts, follow.Keys(a.Users, "users", "id"))
	if !strings.Contains(fmt.Sprint(err), "the DSN names no database") {
		t.Fatalf("Start gave %v", err)
	}

	a.Follower, err = follow.Start(f.Source(f.Addr), opts, follow.Keys(a.Users, f.name+".users", "id"))
	Must(t, err)
	f.wantFollowing(a)
}

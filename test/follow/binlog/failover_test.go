package binlog_test

import (
	"context"
	"database/sql"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/go-sql-driver/mysql"

	"github.com/corral/corral/follow"
	"github.com/corral/corral/internal/testenv/mysqlproc"
	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/test/follow/followtest"
)

// logEnd returns the file that the server is writing, and that file's length.
func logEnd(t *testing.T, db *sql.DB) (file string, offset int) {
	t.Helper()
	columns := []any{&file, &offset, new(string), new(string), new(string)}
	Must(t, db.QueryRow(either("SHOW MASTER STATUS", "SHOW BINARY LOG STATUS")).Scan(columns[:either(4, 5)]...))
	return file, offset
}

// purgeLog starts a new log file, and removes all the others.
func (f *fleet) purgeLog() {
	f.T.Helper()
	f.Run("FLUSH BINARY LOGS")
	file, _ := logEnd(f.T, f.DB)
	// The server keeps a file for as long as a reader or its own recovery needs it.
	Eventually(f.T, "the older files are purged", func() bool {
		f.Run("PURGE BINARY LOGS TO '" + file + "'")
		var oldest string
		columns := []any{&oldest, new(string), new(string)}
		Must(f.T, f.QueryRow("SHOW BINARY LOGS").Scan(columns[:either(2, 3)]...))
		return oldest == file
	})
}

// A log file's header has the second at which the file was begun. A test chooses that second, so
// that its result does not depend on how fast it runs.
const (
	someSecond  = 1_700_000_000
	laterSecond = someSecond + 1
)

// resetLog removes the whole log, and then runs statements with no pause. The server uses the same
// file names and GTIDs again.
func (f *fleet) resetLog(second int, statements ...string) {
	f.T.Helper()
	reset := either("RESET MASTER", "RESET BINARY LOGS AND GTIDS")
	f.Run(fmt.Sprintf("SET timestamp = %d; %s; SET timestamp = DEFAULT; %s", second, reset, strings.Join(statements, ";")))
}

// logPadding returns n statements that change no user. Each logs the same number of bytes, so two
// logs that hold nothing else have their transactions at the same offsets.
func logPadding(n int) string {
	return strings.Repeat("INSERT INTO items SELECT count(*), 0 FROM items;", n) + "DO 0"
}

func TestLogFiles(t *testing.T) {
	t.Parallel()
	// MariaDB purges and resets only what InnoDB has flushed, which is otherwise once a second.
	runInTurn(t, ownServer(t, "--innodb-flush-log-at-trx-commit=1"), []serverCase{
		{"the follower logs nothing", checkFollowerLogsNothing},
		{"heartbeats", checkHeartbeats},
		{"rotation", checkRotation},
		{"purge of what was read", checkHarmlessPurge},
		{"purge between leaders", checkPurgeBetweenLeaders},
		{"purge under a stalled leader", checkPurgeUnderAStalledLeader},
		{"reset under a leader", func(f *fleet) { checkResetUnderALeader(f, 0) }},
		{"reset and growth under a leader", func(f *fleet) { checkResetUnderALeader(f, 10) }},
		{"reset under a stalled leader", checkResetUnderAStalledLeader},
		{"reset to a shorter log", func(f *fleet) { checkResetBetweenLeaders(f, someSecond, 1) }},
		{"reset to a log of the same length", func(f *fleet) { checkResetBetweenLeaders(f, laterSecond, 3) }},
		{"reset to a longer log", func(f *fleet) { checkResetBetweenLeaders(f, laterSecond, 6) }},
		{"long backlog", checkLongBacklog},
	})
}

func checkFollowerLogsNothing(f *fleet) {
	f.Run("GRANT ALL ON *.* TO " + f.name) // A write must not be absent only because it was refused.
	before := fmt.Sprint(logEnd(f.T, f.DB))
	a, b := f.Start(), f.Start()
	Must(f.T, a.Close())
	Must(f.T, b.Synced().Close())
	Equal(f.T, "the end of the log", fmt.Sprint(logEnd(f.T, f.DB)), before)
}

// Without heartbeats, a quiet log would look like a broken connection.
func checkHeartbeats(f *fleet) {
	f.MaxLag = followtest.ShortLag
	tap := f.useWiretap()
	a := f.Start()
	a.SetSentinel()
	received := func() (n int) {
		tap.eachDump(func(c *tappedConn) { n += len(c.received) })
		return n
	}
	before := received()
	Eventually(f.T, "the server sends something", func() bool { return received() > before })
	a.Synced().WantCleared(false)
	Equal(f.T, "requests for the log", tap.dumps(), 1)
}

func checkRotation(f *fleet) {
	a := f.Start()
	a.SetSentinel()
	a.Want(1, "Ada")
	f.Run("FLUSH BINARY LOGS")
	a.Synced() // The new file has no transaction.
	f.Run(renameUserSQL(1, "Ada 2"), "FLUSH BINARY LOGS", "FLUSH BINARY LOGS")
	a.Synced().Want(1, "Ada 2")

	// The next leader starts several files back.
	a.Want(2, "Bob")
	Must(f.T, a.Close())
	f.Run(renameUserSQL(1, "Ada 3"), "FLUSH BINARY LOGS", renameUserSQL(2, "Bob 2"), "FLUSH BINARY LOGS")
	b := f.Start()
	b.Want(1, "Ada 3")
	b.Want(2, "Bob 2")
	b.WantCleared(false)

	// The server starts a new file by itself when this setting changes.
	f.Run("SET GLOBAL binlog_checksum = NONE", renameUserSQL(1, "Ada 4"), "SET GLOBAL binlog_checksum = CRC32")
	b.Synced().Want(1, "Ada 4")
	b.WantCleared(false)
}

// A quiet database's checkpoint must move on to the new file, though that has no transaction.
func checkHarmlessPurge(f *fleet) {
	a := f.Start()
	a.SetSentinel()
	a.Want(1, "Ada")
	f.purgeLog()
	Must(f.T, a.Synced().Close())
	f.renameUser(1, "Ada 2")
	b := f.Start()
	b.Want(1, "Ada 2")
	b.WantCleared(false)
}

func checkPurgeBetweenLeaders(f *fleet) {
	a := f.Start()
	a.Want(1, "Ada")
	Must(f.T, a.Close())
	f.renameUser(1, "Ada 2")
	f.purgeLog()
	b := f.Start()
	b.Want(1, "Ada 2")
	f.wantFollowing(b)
}

func checkPurgeUnderAStalledLeader(f *fleet) {
	a := f.Start()
	a.Want(1, "Ada")
	a.Relay.Hold("")
	f.renameUser(1, "Ada 2")
	f.purgeLog()
	a.Relay.HangUp() // The change is lost in transit.
	a.Relay.Release()
	a.Synced().Want(1, "Ada 2")
	f.wantFollowing(a)
}

// The leader has already passed the offset at which the new log has the change. Then n more
// transactions follow.
func checkResetUnderALeader(f *fleet, n int) {
	f.resetLog(someSecond, logPadding(5))
	a := f.Start()
	a.Want(1, "Ada")
	f.resetLog(laterSecond, renameUserSQL(1, "Ada 2"), logPadding(n))
	a.Synced().Want(1, "Ada 2")
	f.wantFollowing(a)
}

// The leader receives a commit whose position and GTID the server has since forgotten.
func checkResetUnderAStalledLeader(f *fleet) {
	f.resetLog(someSecond, logPadding(5))
	a := f.Start()
	a.Want(1, "Ada")
	a.Want(2, "Bob")
	a.Relay.Hold("")
	f.renameUser(1, "Ada 2")
	f.resetLog(laterSecond, renameUserSQL(2, "Bob 2"))
	a.Relay.Release()
	a.Synced().Want(1, "Ada 2")
	a.Want(2, "Bob 2")
	f.wantFollowing(a)
}

// The checkpoint is after the third transaction of the old log, and the new log has n of them.
func checkResetBetweenLeaders(f *fleet, second, n int) {
	f.resetLog(someSecond, logPadding(3))
	a := f.Start()
	a.Want(1, "Ada")
	Must(f.T, a.Close())
	f.renameUser(1, "Ada 2")
	f.resetLog(second, logPadding(n))
	b := f.Start()
	b.Want(1, "Ada 2")
	f.wantFollowing(b)
}

// A Clear makes the cache right sooner than reading over 128 MiB of log would.
func checkLongBacklog(f *fleet) {
	f.Run("CREATE TABLE ballast (n int, body longblob)", "INSERT INTO ballast VALUES (0, repeat('x', 4 << 20))")
	a := f.Start()
	a.SetSentinel()
	Must(f.T, a.Close())
	for range 17 {
		// Each update logs the body twice. No single file is over the limit.
		f.Run("UPDATE ballast SET n = n + 1", "FLUSH BINARY LOGS")
	}
	f.Start().WantCleared(true)
}

// A replicaPair is a fleet on a primary, and a second server that replicates from that primary.
type replicaPair struct {
	*fleet
	replica   *mysqlproc.Server
	replicaDB *sql.DB
}

func newReplicaPair(t *testing.T, replicaSettings ...string) *replicaPair {
	p := &replicaPair{fleet: newFleet(t, ownServer(t, "--server-id=1"))}
	p.replica = ownServer(t, append(replicaSettings, "--server-id=2")...)
	p.replicaDB = connect(t, p.replica.DSN("", ""))
	host, port, err := net.SplitHostPort(p.server.Addr)
	Must(t, err)
	p.onReplica(fmt.Sprintf(either(
		"CHANGE MASTER TO MASTER_HOST = '%s', MASTER_PORT = %s, MASTER_USER = '%s', MASTER_PASSWORD = '%s', MASTER_USE_GTID = slave_pos",
		"CHANGE REPLICATION SOURCE TO SOURCE_HOST = '%s', SOURCE_PORT = %s, SOURCE_USER = '%s', SOURCE_PASSWORD = '%s', "+
			"SOURCE_AUTO_POSITION = 1, SOURCE_SSL = 1",
	), host, port, mysqlproc.Admin, p.server.Password))
	p.onReplica("START REPLICA")
	p.awaitReplica()
	return p
}

func (p *replicaPair) onReplica(statement string) {
	p.T.Helper()
	_, err := p.replicaDB.Exec(statement)
	Must(p.T, err)
}

// awaitReplica waits until the replica has applied all that the primary has logged.
func (p *replicaPair) awaitReplica() {
	p.T.Helper()
	file, offset := logEnd(p.T, p.DB)
	query := fmt.Sprintf("SELECT %s('%s', %d, 1) >= 0", either("MASTER_POS_WAIT", "SOURCE_POS_WAIT"), file, offset)
	Eventually(p.T, "the replica catches up", func() bool {
		var reached sql.NullBool
		Must(p.T, p.replicaDB.QueryRow(query).Scan(&reached))
		return reached.Bool
	})
}

// replicaFleet returns a new fleet that loads from the replica, and follows it.
func (p *replicaPair) replicaFleet() *fleet {
	db := p.Database
	db.DB = connect(p.T, p.replica.DSN("", p.name))
	db.Addr = p.replica.Addr
	return &fleet{Fleet: followtest.NewFleet(p.T, db), server: p.replica, name: p.name}
}

func TestPrimaryWithAReplica(t *testing.T) {
	t.Parallel()
	p := newReplicaPair(t, either("--log-slave-updates", "--log-replica-updates"))
	checkReplicaStaysConnected(p)
	checkFollowingAWritableReplica(p)
	checkConnectionsToTwoServers(p)
	checkFailover(p)
}

// MariaDB disconnects a reader of the log when another connects with the same server id.
func checkReplicaStaysConnected(p *replicaPair) {
	const replicas = "SELECT coalesce(sum(id), 0) FROM information_schema.processlist WHERE user = '" +
		mysqlproc.Admin + "' AND " + dumpConnections
	before := p.Count(replicas)
	tap := p.useWiretap()
	a := p.Start()
	other := p.Launch().FollowWith(follow.Options{Name: "other"}).Synced()
	p.wantFollowing(a)
	p.wantFollowing(other)
	Equal(p.T, "requests for the log", tap.dumps(), 2)

	// Tools for failover would take a registered follower for a candidate.
	rows, err := p.Query(either("SHOW REPLICA HOSTS", "SHOW REPLICAS"))
	Must(p.T, err)
	registered := 0
	for rows.Next() {
		registered++
	}
	Must(p.T, rows.Err())
	Equal(p.T, "registered replicas", registered, 1)

	Must(p.T, a.Close())
	Must(p.T, other.Close())
	p.awaitReplica()
	Equal(p.T, "the replica's connection", p.Count(replicas), before)
}

// The replica's log has the primary's server id and GTIDs.
func checkFollowingAWritableReplica(p *replicaPair) {
	a := p.replicaFleet().Start()
	a.SetSentinel()
	a.Read(2)
	p.renameUser(2, "replicated")
	p.awaitReplica()
	a.Synced().Want(2, "replicated")
	a.WantCleared(false)
	Must(p.T, a.Close())
}

// A load balancer, or a name that changes between two dials, gives the leader one connection to
// each server. A position on one of them means nothing on the other.
func checkConnectionsToTwoServers(p *replicaPair) {
	tap := new(wiretap)
	p.useHook(func(_ context.Context, config *mysql.Config) error {
		config.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
			if tap.dialed() == 1 {
				addr = p.replica.Addr
			}
			return tap.dial(ctx, network, addr)
		}
		return nil
	})
	a := p.Start()
	p.wantFollowing(a)
	Equal(p.T, "requests for the replica's log", tap.count(func(c *tappedConn) bool {
		return c.isDump && c.RemoteAddr().String() == p.replica.Addr
	}), 0)
	Must(p.T, a.Close())
}

// The checkpoint's file and offset exist on the promoted replica too, and a transaction starts
// there. Only the server's identity tells the two logs apart.
func checkFailover(p *replicaPair) {
	p.awaitReplica()
	p.onReplica("STOP REPLICA; RESET REPLICA ALL")
	promoted := p.replicaFleet()
	p.renameUser(1, "lost")
	p.resetLog(someSecond, logPadding(3))
	promoted.resetLog(someSecond, logPadding(6))
	p.useWiretap()
	a := p.Start()
	a.Want(1, "lost")

	a.Relay.Redirect(p.replica.Addr)
	p.server.Crash()
	p.DB = promoted.DB
	a.Synced().Want(1, "Ada")
	p.wantFollowing(a)
}

package faults

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/corral/corral/bench/internal/db"
	"github.com/corral/corral/internal/testenv/child"
	"github.com/corral/corral/internal/testenv/faultnet"
	"github.com/corral/corral/internal/testenv/history"
)

// The followed topologies have one Redis, and a database as the source of truth. Each is named
// after the feed that its instances follow.
const (
	byReplication = string(db.Replication)
	byOutbox      = string(db.Outbox)
	byBinaryLog   = string(db.BinaryLog)
)

const switchOverTimeout = time.Minute

var followed = []string{byReplication, byOutbox, byBinaryLog}

func isFollowed(topology string) bool { return slices.Contains(followed, topology) }

// A databaseAddress tells an instance where a followed round's database is.
type databaseAddress struct {
	Feed    db.Feed
	Service db.VersionsAddress
	// Only the follower connects through the relay, so that commits and loads go on while the
	// stream is cut.
	Follower db.VersionsAddress
}

// A databaseServer is a server that the round has started itself, and may therefore crash.
type databaseServer interface {
	Crash()
	Stop()
	restart() error
	addr() string

	// createTable makes the source of truth, and returns how the service and the follower reach it.
	createTable(ctx context.Context, feed db.Feed) (service, follower db.VersionsAddress, _ error)
	// streamGreeting returns text that is in the first bytes of the leader's stream of changes, and
	// of none of its other connections.
	streamGreeting() (string, error)
	// promoteStandby starts a standby, makes this server read-only, and promotes the standby once
	// it has every commit.
	promoteStandby(ctx context.Context) (databaseServer, error)
}

// A database is a followed round's current primary, and the relay in front of it.
type database struct {
	server  databaseServer
	relay   *faultnet.Relay
	address databaseAddress
}

func startDatabase(ctx context.Context, feed db.Feed) (_ *database, err error) {
	start := startPostgres
	if feed == db.BinaryLog {
		start = startMySQL
	}
	d := new(database)
	if d.server, err = start(); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			d.stop()
		}
	}()
	if d.relay, err = faultnet.NewRelay(d.server.addr()); err != nil {
		return nil, err
	}
	service, follower, err := d.server.createTable(ctx, feed)
	if err != nil {
		return nil, err
	}
	follower.DSN = strings.Replace(follower.DSN, d.server.addr(), d.relay.Addr().String(), 1)
	d.address = databaseAddress{feed, service, follower}
	return d, nil
}

func (d *database) stop() {
	if d.relay != nil {
		d.relay.Stop()
	}
	d.server.Stop()
}

// announcePrimary tells the instances' loaders and writers where the primary is.
func (r *round) announcePrimary() error {
	addr, err := netip.ParseAddrPort(r.database.server.addr())
	if err != nil {
		return err
	}
	r.memory.primaryPort.Store(uint32(addr.Port()))
	return nil
}

// awaitFollowing waits for a leader to catch up with the database. The checker would not notice a
// fleet that has stopped following for good, because such a fleet still keeps the MaxLag bound.
func (r *round) awaitFollowing() error {
	if r.database == nil {
		return nil
	}
	since := now()
	return child.Await("a leader to catch up with the database", func(context.Context) bool {
		return history.Instant(r.memory.followedAt.Load()) > since
	})
}

// onLeader returns a fault that applies inject to the instance whose follower is the leader.
func onLeader(inject func(*round, target) error) func(*round, target) error {
	return func(r *round, t target) error {
		leader := uint16(r.memory.leader.Load())
		t.slot = slices.IndexFunc(r.instances[:], func(in *instance) bool { return in.id == leader })
		if t.slot < 0 {
			return errors.New("no instance leads")
		}
		return inject(r, t)
	}
}

// stallStream holds the stream of changes for longer than MaxLag. Half the time, the stall also
// outlasts the leader's timeout.
func stallStream(r *round, t target) error {
	greeting, err := r.database.server.streamGreeting()
	if err != nil {
		return err
	}
	r.database.relay.Hold(greeting)
	time.Sleep(maxLag + 2*t.lasts)
	r.database.relay.Release()
	return nil
}

func cutStream(r *round, t target) error {
	during(t.lasts, r.database.relay.HangUp)
	return nil
}

func crashDatabase(r *round, t target) error {
	r.database.server.Crash()
	time.Sleep(t.lasts)
	return r.database.server.restart()
}

// crashBoth brings the database back first, so that it commits while Redis is down.
func crashBoth(r *round, t target) error {
	t.primary.Kill()
	return errors.Join(crashDatabase(r, t), restartEmpty(r, t))
}

// switchOver promotes a new standby without losing a commit. The old primary stays up, read-only
// and with its connections, until MaxLag has passed twice and a leader has caught up.
func switchOver(r *round, t target) error {
	ctx, cancel := context.WithTimeout(context.Background(), switchOverTimeout)
	defer cancel()
	old := r.database.server
	promoted, err := old.promoteStandby(ctx)
	if err != nil {
		return err
	}
	defer old.Stop()
	r.database.server = promoted

	r.database.relay.Redirect(promoted.addr())
	if err := r.announcePrimary(); err != nil {
		return err
	}
	time.Sleep(2*maxLag + t.lasts)
	return r.awaitFollowing()
}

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
	"github.com/corral/corral/internal/testenv/pgproc"
)

// The followed topologies have one Redis, and a PostgreSQL as the source of truth. Each is named
// after the source that its instances follow.
const (
	byReplication = "replication"
	byOutbox      = "outbox"
)

var followed = []string{byReplication, byOutbox}

func isFollowed(topology string) bool { return slices.Contains(followed, topology) }

// A databaseAddress tells an instance where a followed round's PostgreSQL is.
type databaseAddress struct {
	db.VersionsAddress
	// RelayDSN is used only for replication, so that commits and loads go on while the stream is
	// cut.
	RelayDSN string
	// Outbox makes the instances follow an outbox instead of replication.
	Outbox bool
}

// A database is a PostgreSQL server that the round has started itself, and may therefore crash.
type database struct {
	server  *pgproc.Server
	relay   *faultnet.Relay
	address databaseAddress
}

func startDatabase(ctx context.Context, topology string) (_ *database, err error) {
	d := new(database)
	if d.server, err = pgproc.Start(); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			d.stop()
		}
	}()
	if d.relay, err = faultnet.NewRelay(d.server.Addr); err != nil {
		return nil, err
	}
	table, err := db.CreateVersions(ctx, d.server.URL, allKeys, 1)
	if err != nil {
		return nil, err
	}
	defer table.Close()
	d.address = databaseAddress{
		VersionsAddress: table.VersionsAddress,
		RelayDSN:        strings.Replace(d.server.URL, d.server.Addr, d.relay.Addr().String(), 1),
		Outbox:          topology == byOutbox,
	}
	if d.address.Outbox {
		return d, table.AddOutbox(ctx)
	}
	return d, table.Publish(ctx)
}

func (d *database) stop() {
	if d.relay != nil {
		d.relay.Stop()
	}
	d.server.Stop()
}

// announcePrimary tells the instances' loaders and writers where the primary is.
func (r *round) announcePrimary() error {
	addr, err := netip.ParseAddrPort(r.database.server.Addr)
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

// stallStream holds the replication stream for longer than MaxLag. Half the time, the stall also
// outlasts the leader's timeout.
func stallStream(r *round, t target) error {
	r.database.relay.Hold("replication")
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
	return r.database.server.Restart()
}

// crashBoth brings the database back first, so that it commits while Redis is down.
func crashBoth(r *round, t target) error {
	t.primary.Kill()
	return errors.Join(crashDatabase(r, t), restartEmpty(r, t))
}

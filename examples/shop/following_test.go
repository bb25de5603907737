package main

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/corral/corral/internal/testenv/pgtest"
	"github.com/corral/corral/internal/testenv/redistest"
)

const (
	leads             = `corral_follow_leader{follower="shop"}`
	defaultReplicaLag = 5 * time.Second
)

func TestFollowing(t *testing.T) {
	t.Parallel()
	f := startFleet(t, pgtest.Server(t), "INFO following the database")
	// The first leader has cleared the cache. A product that is loaded within ReplicaLag of that is
	// loaded once more, which would upset the counts of queries, and could hide a lost change.
	time.Sleep(defaultReplicaLag)
	redistest.Equal(t, "leaders", f.a.metric(t, leads)+f.b.metric(t, leads), 1)
	if f.b.metric(t, leads) == 1 {
		f.a, f.b = f.b, f.a
	}

	t.Run("an UPDATE behind its back reaches both", f.foreignUpdate)
	t.Run("a bundle follows an UPDATE and an INSERT", f.followedBundle)
	t.Run("a writer reads its own write", f.newPrices)
	t.Run("a leader that stops hands over", f.handover)
	t.Run("pages outlive Redis", f.outage)
}

// expectFollowed changes a price directly in the database, and checks that the instances serve it.
// The bystander product is cached first and must not be loaded again, which shows that neither
// expiry nor a Clear brought the new price. meanwhile runs before the change, and returns the
// instances that are still running.
func (f *fleet) expectFollowed(t *testing.T, id, bystander string, meanwhile func() []*shopInstance) {
	f.expectQueries(t, 3)
	for _, c := range []*shopInstance{f.a, f.b} {
		c.price(t, bystander)
		c.price(t, id)
	}
	instances := meanwhile()
	_, err := f.db.pool.Exec(t.Context(), "UPDATE shop.products SET cents = 1 WHERE id = "+id)
	redistest.Must(t, err)
	for _, c := range instances {
		redistest.Eventually(t, "an instance has the price", func() bool { return c.price(t, id) == 1 })
		c.price(t, bystander)
	}
}

func (f *fleet) foreignUpdate(t *testing.T) {
	f.expectFollowed(t, "7", "9", func() []*shopInstance { return []*shopInstance{f.a, f.b} })
}

func (f *fleet) handover(t *testing.T) {
	f.expectFollowed(t, "11", "13", func() []*shopInstance {
		redistest.Must(t, f.a.cmd.Process.Signal(syscall.SIGTERM))
		redistest.Equal(t, "exit code", f.a.exitCode(t), 0)
		return []*shopInstance{f.b}
	})
	redistest.Equal(t, "the other instance leads", f.b.metric(t, leads), 1)
}

func TestRolesThatCannotFollow(t *testing.T) {
	for cause, setup := range map[string]string{
		"lacks the REPLICATION right":  "",
		"must be owner of publication": "CREATE PUBLICATION shop",
	} {
		t.Run(cause, func(t *testing.T) {
			pg := pgtest.Server(t)
			admin, err := pgx.Connect(t.Context(), pg.URL)
			redistest.Must(t, err)
			defer admin.Close(t.Context())
			_, err = admin.Exec(t.Context(),
				"CREATE ROLE clerk LOGIN PASSWORD 'clerk'; GRANT CREATE ON DATABASE postgres TO clerk;"+setup)
			redistest.Must(t, err)

			c := launch(t, "-redis", "redis://"+redistest.Real(t).Servers[0].Addr,
				"-postgres", pg.URL+"&user=clerk&password=clerk").ready(t)
			c.expectNotFollowing(t, cause)
			redistest.Equal(t, "price at first", c.price(t, "40"), 1040)
			redistest.Equal(t, "the writer's price", decode[Product](t, c.call("PUT", "/products/40/price?cents=500")).Cents, 500)
		})
	}
}

func (c *shopInstance) expectNotFollowing(t *testing.T, cause string) {
	t.Helper()
	c.await(t, "("+notFollowing+")")
	redistest.Eventually(t, "the follower is closed, and its bound lifted", func() bool {
		return !strings.Contains(c.call("GET", "/metrics").body, leads)
	})
	redistest.Equal(t, "times that the cause is logged", c.log.Count(cause), 1)
}

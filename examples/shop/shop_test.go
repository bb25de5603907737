package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/corral/corral/internal/testenv/pgproc"
	"github.com/corral/corral/internal/testenv/pgtest"
	"github.com/corral/corral/internal/testenv/redisproc"
	"github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/lock"
)

const concurrentReads = 20

// A fleet is two instances on one Redis and one PostgreSQL. Each is a process in a different time
// zone. Query counts come from PostgreSQL's pg_stat_statements.
type fleet struct {
	a, b  *shopInstance
	redis *redisproc.Server
	pg    *pgproc.Server
	db    database
}

// startFleet starts two instances, and returns once both have printed the text started.
func startFleet(t *testing.T, pg *pgproc.Server, started string) *fleet {
	f := &fleet{redis: redistest.Real(t).Servers[0], pg: pg}
	start := func(name, zone string) *shopInstance {
		return launchIn(t, zone, "-redis", "redis://"+f.redis.Addr,
			"-postgres", f.pg.URL+"&application_name="+name, "-report-every", "250ms")
	}
	f.a = start("a", "America/New_York")
	f.b = start("b", "Pacific/Kiritimati")
	f.a.ready(t).await(t, "("+started+")")
	f.b.ready(t).await(t, "("+started+")")
	var err error
	f.db, err = openDatabase(t.Context(), f.pg.URL)
	redistest.Must(t, err)
	t.Cleanup(f.db.pool.Close)
	return f
}

// TestTwoInstances uses a database that cannot be followed, so that only the shop's own writes
// invalidate the cache.
func TestTwoInstances(t *testing.T) {
	t.Parallel()
	f := startFleet(t, pgtest.Server(t, "wal_level=replica"), notFollowing)

	// The later steps break the fleet, so the order matters.
	t.Run("each says once why it is not following", func(t *testing.T) {
		f.a.expectNotFollowing(t, "wal_level is replica")
		f.b.expectNotFollowing(t, "wal_level is replica")
	})
	t.Run("a stampede is one query", f.stampede)
	t.Run("a listing queries its misses only", f.listing)
	t.Run("a date reads the same in every zone", f.dates)
	t.Run("absence is cached", f.absence)
	t.Run("a bundle follows its products", f.bundles)
	t.Run("a new price reaches both", f.newPrices)
	t.Run("bad requests are refused", f.badRequests)
	t.Run("a sale sells its stock and no more", f.sale)
	t.Run("a paused buyer writes nothing", f.pausedBuyer)
	t.Run("a lost fencing counter is restored", f.lostCounter)
	t.Run("each report is written once", f.reports)
	t.Run("a killed instance's load is taken over", f.killInMidLoad)
	t.Run("pages outlive Redis", f.outage)
	t.Run("shutdown finishes its requests", f.shutdown)
}

// expectQueries checks how many product queries PostgreSQL completes before t ends.
func (f *fleet) expectQueries(t *testing.T, want int64) {
	before, err := f.pg.Calls(t.Context(), selectProducts)
	redistest.Must(t, err)
	t.Cleanup(func() {
		after, err := f.pg.Calls(context.Background(), selectProducts)
		redistest.Must(t, err)
		redistest.Equal(t, "PostgreSQL's count of product queries", after-before, want)
	})
}

func (f *fleet) count(t *testing.T, from string, args ...any) (n int) {
	t.Helper()
	redistest.Must(t, f.db.pool.QueryRow(t.Context(), "SELECT count(*) FROM "+from, args...).Scan(&n))
	return n
}

// gate holds every product query inside PostgreSQL until open is called.
func (f *fleet) gate(t *testing.T) (open func()) {
	tx, err := f.db.pool.Begin(t.Context())
	redistest.Must(t, err)
	open = func() { _ = tx.Rollback(context.Background()) }
	t.Cleanup(open)
	_, err = tx.Exec(t.Context(), "LOCK TABLE shop.products")
	redistest.Must(t, err)
	return open
}

const atGate = "pg_stat_activity WHERE wait_event_type = 'Lock' AND application_name = $1"

func (f *fleet) awaitLoad(t *testing.T, name string) {
	t.Helper()
	redistest.Eventually(t, name+"'s query is at the gate", func() bool { return f.count(t, atGate, name) > 0 })
}

func expectProduct(t *testing.T, id int64, replies []<-chan reply) {
	t.Helper()
	for _, a := range replies {
		redistest.Equal(t, "product", decode[Product](t, redistest.Receive(t, a)).ID, id)
	}
}

func (f *fleet) stampede(t *testing.T) {
	const loads = `corral_cache_loads_total{cache="products"}`
	loadsBefore := f.a.metric(t, loads) + f.b.metric(t, loads)
	f.expectQueries(t, 1)
	open := f.gate(t)
	replies := slices.Concat(f.a.startReads(t, concurrentReads, "/products/7"), f.b.startReads(t, concurrentReads, "/products/7"))
	open()
	expectProduct(t, 7, replies)
	redistest.Equal(t, "loads in /metrics", f.a.metric(t, loads)+f.b.metric(t, loads)-loadsBefore, 1)
}

func (f *fleet) listing(t *testing.T) {
	f.expectQueries(t, 2)
	f.a.price(t, "21")
	// If the listing read product 21 from the database, it would show this price.
	redistest.Must(t, f.db.setPrice(t.Context(), 21, 1))
	for _, c := range []*shopInstance{f.b, f.a} {
		list := decode[[]Product](t, c.call("GET", "/products?ids=23,21,5000,22"))
		const rows = "[{23 Product 23 tools 1023 @} {21 Product 21 games 1021 @} {22 Product 22 music 1022 @}]"
		redistest.Equal(t, "listing", fmt.Sprint(list), strings.ReplaceAll(rows, "@", "2024-03-01 00:00:00 +0000 UTC"))
	}
}

func (f *fleet) dates(t *testing.T) {
	f.expectQueries(t, 2)
	for id, instances := range map[string][]*shopInstance{"801": {f.a, f.a, f.b, f.b}, "802": {f.b, f.b, f.a, f.a}} {
		for _, c := range instances {
			page := decode[map[string]any](t, c.call("GET", "/products/"+id))
			redistest.Equal(t, "released", page["released"], "2024-03-01T00:00:00Z")
		}
	}
}

func (f *fleet) absence(t *testing.T) {
	f.expectQueries(t, 1)
	for _, c := range []*shopInstance{f.a, f.b, f.a} {
		redistest.Equal(t, "status", c.call("GET", "/products/6000").status, http.StatusNotFound)
	}
}

func (f *fleet) newPrices(t *testing.T) {
	redistest.Equal(t, "price at first", f.b.price(t, "40"), 1040)
	redistest.Equal(t, "the writer's price", decode[Product](t, f.a.call("PUT", "/products/40/price?cents=500")).Cents, 500)
	redistest.Eventually(t, "the other instance has the price", func() bool { return f.b.price(t, "40") == 500 })

	decode[struct{}](t, f.b.call("POST", "/categories/books/discount?percent=10"))
	redistest.Equal(t, "the writer's discount", f.b.price(t, "40"), 450)
	redistest.Eventually(t, "the other instance has the discount", func() bool { return f.a.price(t, "40") == 450 })
}

func (f *fleet) badRequests(t *testing.T) {
	tooMany := "GET /products?ids=1" + strings.Repeat(",1", maxListing)
	for request, want := range map[string]reply{
		"GET /products/seven":                         {400, "an id must be"},
		"GET /products/7000/bundle":                   {404, "not found"},
		"GET /products":                               {400, "an id must be"},
		tooMany:                                       {400, "1000 ids at most"},
		"PUT /products/2/price?cents=-1":              {400, "cents must be"},
		"PUT /products/7000/price?cents=1":            {404, "not found"},
		"POST /categories/books/discount?percent=100": {400, "percent must be"},
		"POST /categories/a%00/discount?percent=1":    {400, "a category is"},
		"POST /categories/hats/discount?percent=1":    {404, "not found"},
		"POST /products/2/orders":                     {404, "not found"},
	} {
		method, path, _ := strings.Cut(request, " ")
		if got := f.a.call(method, path); got.status != want.status || !strings.Contains(got.body, want.body) {
			t.Errorf("%.60s: got %v, want %v", request, got, want)
		}
	}
}

func (f *fleet) sale(t *testing.T) {
	const stock, path = 20, "/products/1/orders"
	statuses := map[int]int{}
	for _, a := range slices.Concat(f.a.callConcurrently(stock, "POST", path), f.b.callConcurrently(stock, "POST", path)) {
		statuses[redistest.Receive(t, a).status]++
	}
	redistest.Equal(t, "answers", fmt.Sprint(statuses), "map[200:20 409:20]")
	redistest.Equal(t, "orders", f.count(t, "shop.orders WHERE product = 1"), stock)
}

// pausedBuyer acts as a lock holder that is paused between its read and its write, until its lock
// has passed to a buyer on the other instance.
func (f *fleet) pausedBuyer(t *testing.T) {
	const name = "shop:sale:3"
	_, err := f.db.pool.Exec(t.Context(), "INSERT INTO shop.sales VALUES (3, 1)")
	redistest.Must(t, err)
	locks, err := lock.NewClient(f.redis.Admin, lock.Options{Timeout: 10 * time.Second})
	redistest.Must(t, err)
	defer locks.Close()
	lease, err := locks.Fenced(name).Lock(t.Context())
	redistest.Must(t, err)
	token, _ := lock.Token(lease.Context(), name)
	stock, _, err := f.db.claimSale(t.Context(), 3, token)
	redistest.Must(t, err)

	redistest.Must(t, f.redis.Admin.Del(t.Context(), name).Err()) // The lease expires.
	redistest.Equal(t, "stock left", decode[Order](t, f.b.call("POST", "/products/3/orders")).Left, 0)

	_, err = f.db.placeOrder(t.Context(), 3, token, stock-1)
	redistest.Equal(t, "the late write is refused", errors.Is(err, pgx.ErrNoRows), true)
	redistest.Equal(t, "orders", f.count(t, "shop.orders WHERE product = 3"), 1)
}

func (f *fleet) lostCounter(t *testing.T) {
	_, err := f.db.pool.Exec(t.Context(), "INSERT INTO shop.sales (product, stock, fence) VALUES (4, 2, 1000)")
	redistest.Must(t, err)
	redistest.Equal(t, "stock left", decode[Order](t, f.a.call("POST", "/products/4/orders")).Left, 1)
	redistest.Equal(t, "sales at the next token", f.count(t, "shop.sales WHERE product = 4 AND fence = 1001"), 1)
}

func (f *fleet) reports(t *testing.T) {
	const yielded = "another instance has the report"
	redistest.Eventually(t, "the instances have met over three reports", func() bool {
		return f.a.log.Count(yielded)+f.b.log.Count(yielded) >= 3 && f.count(t, "shop.reports") >= 3
	})
	redistest.Equal(t, "reports written twice", f.count(t, "(SELECT FROM shop.reports GROUP BY due HAVING count(*) > 1) twice"), 0)
}

func (f *fleet) killInMidLoad(t *testing.T) {
	f.expectQueries(t, 1)
	open := f.gate(t)
	doomed := f.a.startReads(t, 1, "/products/99")
	f.awaitLoad(t, "a")
	replies := f.b.startReads(t, concurrentReads, "/products/99")
	redistest.Equal(t, "b's queries while a loads", f.count(t, atGate, "b"), 0)

	f.a.Kill()
	killed := time.Now()
	redistest.Equal(t, "status from the killed instance", redistest.Receive(t, doomed[0]).status, 0)
	// PostgreSQL would notice that the instance is dead only after running its query.
	_, err := f.db.pool.Exec(t.Context(), "SELECT pg_terminate_backend(pid) FROM "+atGate, "a")
	redistest.Must(t, err)
	redistest.Eventually(t, "a's query has ended", func() bool { return f.count(t, atGate, "a") == 0 })
	f.awaitLoad(t, "b")
	t.Logf("b took over %v after the kill", time.Since(killed).Round(time.Millisecond))
	open()
	expectProduct(t, 99, replies)
}

func (f *fleet) outage(t *testing.T) {
	f.b.price(t, "50")
	redistest.Must(t, f.redis.Admin.Save(t.Context()).Err()) // Redis will restart with the old price.
	f.redis.Kill()
	redistest.Equal(t, "a price that was never cached", f.b.price(t, "51"), 1051)
	redistest.Equal(t, "a price set in the outage", decode[Product](t, f.b.call("PUT", "/products/50/price?cents=5")).Cents, 5)
	const pending = `corral_cache_pending_invalidations{cache="products"}`
	redistest.Equal(t, "pending invalidations", f.b.metric(t, pending), 1)

	redistest.Must(t, f.redis.Restart())
	redistest.Eventually(t, "the invalidation is delivered", func() bool { return f.b.metric(t, pending) == 0 })
	redistest.Equal(t, "the price afterwards", f.b.price(t, "50"), 5)
}

func (f *fleet) shutdown(t *testing.T) {
	open := f.gate(t)
	replies := f.b.startReads(t, 1, "/products/77")
	redistest.Must(t, f.b.cmd.Process.Signal(syscall.SIGTERM))
	redistest.Eventually(t, "it takes no new requests", func() bool { return f.b.call("GET", "/metrics").status == 0 })
	open()
	expectProduct(t, 77, replies)
	redistest.Equal(t, "exit code", f.b.exitCode(t), 0)
}

func TestStartsItsOwnServers(t *testing.T) {
	_, noRedis := redisproc.Binary()
	_, noPostgres := pgproc.BinDir()
	if err := errors.Join(noRedis, noPostgres); err != nil {
		redistest.Missing(t, err)
	}
	c := launch(t).ready(t)
	redistest.Equal(t, "price", c.price(t, "7"), 1007)
	redistest.Equal(t, "stock left", decode[Order](t, c.call("POST", "/products/1/orders")).Left, 19)

	urlFile := c.await(t, `cat '(.*)'`)
	url, err := os.ReadFile(urlFile)
	redistest.Must(t, err)
	second := launch(t, "-redis", c.await(t, `-redis (\S+)`), "-postgres", string(url)).ready(t)
	redistest.Equal(t, "stock left after a second instance's sale",
		decode[Order](t, second.call("POST", "/products/1/orders")).Left, 18)
	second.Kill()

	redistest.Must(t, c.cmd.Process.Signal(os.Interrupt))
	redistest.Equal(t, "exit code", c.exitCode(t), 0)
	_, err = os.Stat(urlFile)
	redistest.Equal(t, "the URL's file is gone", errors.Is(err, os.ErrNotExist), true)
	postgres, err := pgx.ParseConfig(string(url))
	redistest.Must(t, err)
	redistest.Equal(t, "passwords printed", c.log.Count(postgres.Password), 0)
}

func TestBadURLsKeepTheirPasswords(t *testing.T) {
	const badRedis, badPostgres = "redis://:hunter2@127.0.0.1:port", "postgres://shop:hunter2@127.0.0.1:port/shop"
	for flag, redisURL := range map[string]string{"-redis": badRedis, "-postgres": "unix://" + t.TempDir() + "/unused"} {
		c := launch(t, "-redis", redisURL, "-postgres", badPostgres)
		redistest.Equal(t, "exit code", c.exitCode(t), 1)
		redistest.Equal(t, "errors that name "+flag, c.log.Count("shop: "+flag+":"), 1)
		redistest.Equal(t, "passwords printed", c.log.Count("hunter2"), 0)
	}
}

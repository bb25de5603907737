package followtest

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/follow"
	"github.com/corral/corral/internal/testenv/faultnet"
	"github.com/corral/corral/internal/testenv/redistest"
)

// Name is the name of a Fleet's followers.
const Name = "shop"

// Absent is what Read returns for a key that has no row.
const Absent = "(absent)"

// A Database is one source's way into a database that has the tables of Schema.
type Database struct {
	*sql.DB
	Addr string
	// Source returns a source that reaches the server through addr.
	Source func(addr string) follow.Source
	// SetUp runs the source's set-up for more tables, with its defaults.
	SetUp func(tables ...string) error
	// Restart crashes the server, calls meanwhile, and starts the server again. Only a test with a
	// server of its own may call it.
	Restart func(meanwhile func())
	// AwaitForgotten returns once the database has discarded the changes that a Sync has covered,
	// so that no later leader can receive them.
	AwaitForgotten func()
	// Replays means that the successor of a crashed leader continues without a Clear.
	Replays bool
}

// Schema creates and fills the test tables, in SQL that every supported database accepts.
var Schema = []string{
	"CREATE TABLE users (id bigint PRIMARY KEY, email varchar(100), name varchar(100) NOT NULL)",
	"CREATE TABLE items (id bigint PRIMARY KEY, owner_id bigint)",
	"INSERT INTO users VALUES (1, 'ada@example.com', 'Ada'), (2, 'bob@example.com', 'Bob'), (9, NULL, 'Sentinel')",
}

// A Fleet is a set of instances over one Redis and one Database.
type Fleet struct {
	T *testing.T
	Database
	Redis  *redistest.Redis
	Prefix string
	// MaxLag is an hour unless a test sets it, so that no test passes because an entry went stale.
	MaxLag time.Duration
}

// NewFleet returns a Fleet with no instances.
func NewFleet(t *testing.T, db Database) *Fleet {
	return &Fleet{T: t, Database: db, Redis: redistest.Start(t), Prefix: rand.Text()[:8], MaxLag: time.Hour}
}

// Run runs statements, each in a transaction of its own.
func (f *Fleet) Run(statements ...string) {
	f.T.Helper()
	for _, statement := range statements {
		_, err := f.Exec(statement)
		redistest.Must(f.T, err)
	}
}

// Count returns the one number that a query selects.
func (f *Fleet) Count(query string) (n int) {
	f.T.Helper()
	redistest.Must(f.T, f.QueryRow(query).Scan(&n))
	return n
}

// Open runs statements in a transaction, and leaves the transaction open.
func (f *Fleet) Open(statements ...string) *sql.Tx {
	f.T.Helper()
	tx, err := f.Begin()
	redistest.Must(f.T, err)
	f.T.Cleanup(func() { _ = tx.Rollback() })
	for _, statement := range statements {
		_, err := tx.Exec(statement)
		redistest.Must(f.T, err)
	}
	return tx
}

// An Instance is one process of the application, with a cache of users' names. A test can disturb
// its connections to Redis through Net, and to the database through Relay.
type Instance struct {
	*follow.Follower
	Fleet  *Fleet
	Client *cache.Client
	Users  *cache.Cache[int64, string]
	Net    *faultnet.Net
	Relay  *faultnet.Relay
	Log    *redistest.LogBuffer

	mu    sync.Mutex
	loads map[int64]int
}

// Launch returns an Instance that does not follow yet.
func (f *Fleet) Launch(changes ...func(*cache.Options[int64, string])) *Instance {
	f.T.Helper()
	rdb, net := f.Redis.FaultyClient(f.T)
	in := &Instance{Fleet: f, Net: net, Log: new(redistest.LogBuffer), loads: make(map[int64]int)}
	var err error
	in.Relay, err = faultnet.NewRelay(f.Addr)
	redistest.Must(f.T, err)
	f.T.Cleanup(in.Relay.Stop)
	in.Client, err = cache.NewClient(rdb, cache.ClientOptions{Prefix: f.Prefix, Timeout: 20 * time.Second, Logger: in.Log.Logger()})
	redistest.Must(f.T, err)

	f.T.Cleanup(func() {
		in.Relay.Release()
		if in.Follower != nil {
			_ = in.Close()
		}
		net.Reset(faultnet.All)
		_ = in.Client.Close()
		if f.T.Failed() {
			f.T.Log(in.Log)
		}
	})

	opts := cache.Options[int64, string]{}
	for _, change := range changes {
		change(&opts)
	}
	in.Users = NewCache(in, "users", opts)
	return in
}

// NewCache adds a cache to an instance. Its entries do not expire during a test. It has no
// ReplicaLag, since the second load after a write would hide a removal that the follower has lost.
func NewCache[K comparable, V any](in *Instance, name string, opts cache.Options[K, V]) *cache.Cache[K, V] {
	opts.TTL = time.Hour
	opts.NotFoundTTL = time.Hour
	opts.ReplicaLag = -1
	opts.MaxLag = cmp.Or(opts.MaxLag, in.Fleet.MaxLag)
	c, err := cache.New(in.Client, name, opts)
	redistest.Must(in.Fleet.T, err)
	return c
}

// FollowWith starts the instance's follower, with the rule for Users and the rules in more.
func (in *Instance) FollowWith(opts follow.Options, more ...follow.Rule) *Instance {
	in.Fleet.T.Helper()
	var err error
	opts.Name = cmp.Or(opts.Name, Name)
	rules := append(more, follow.Keys(in.Users, "users", "id"))
	in.Follower, err = follow.Start(in.Fleet.Source(in.Relay.Addr().String()), opts, rules...)
	redistest.Must(in.Fleet.T, err)
	return in
}

// Follow calls FollowWith with the default options.
func (in *Instance) Follow(more ...follow.Rule) *Instance {
	return in.FollowWith(follow.Options{}, more...)
}

// Start launches an Instance, starts its follower, and waits for a Sync.
func (f *Fleet) Start(changes ...func(*cache.Options[int64, string])) *Instance {
	f.T.Helper()
	return f.Launch(changes...).Follow().Synced()
}

// TrySync calls Sync, with a timeout that only a failing test reaches.
func (in *Instance) TrySync() error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	return in.Sync(ctx)
}

// Synced checks that Sync succeeds, and returns the instance.
func (in *Instance) Synced() *Instance {
	in.Fleet.T.Helper()
	redistest.Must(in.Fleet.T, in.TrySync())
	return in
}

// Load is the loader of Users.
func (in *Instance) Load(ctx context.Context, id int64) (name string, err error) {
	in.mu.Lock()
	in.loads[id]++
	in.mu.Unlock()
	err = in.Fleet.QueryRowContext(ctx, fmt.Sprint("SELECT name FROM users WHERE id = ", id)).Scan(&name)
	return name, err
}

// Loads counts the calls of Load for one user.
func (in *Instance) Loads(id int64) int {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.loads[id]
}

// Read returns a user's name, or Absent.
func (in *Instance) Read(id int64) string {
	in.Fleet.T.Helper()
	return Read(in, in.Users, id, in.Load)
}

// Read returns a key's value, or Absent.
func Read[K comparable](in *Instance, c *cache.Cache[K, string], key K, load func(context.Context, K) (string, error)) string {
	in.Fleet.T.Helper()
	v, err := c.GetOrLoad(context.Background(), key, load)
	if errors.Is(err, cache.ErrNotFound) {
		return Absent
	}
	redistest.Must(in.Fleet.T, err)
	return v
}

// Want checks that Read returns name.
func (in *Instance) Want(id int64, name string) {
	in.Fleet.T.Helper()
	redistest.Equal(in.Fleet.T, fmt.Sprint("user ", id), in.Read(id), name)
}

// Await waits until Read returns name.
func (in *Instance) Await(id int64, name string) {
	in.Fleet.T.Helper()
	redistest.Eventually(in.Fleet.T, fmt.Sprintf("user %d is %s", id, name), func() bool { return in.Read(id) == name })
}

// Has reports whether c has an entry for key.
func Has[K comparable, V any](in *Instance, c *cache.Cache[K, V], key K) bool {
	in.Fleet.T.Helper()
	_, ok, err := c.Get(context.Background(), key)
	redistest.Must(in.Fleet.T, err)
	return ok
}

// SetSentinel caches a user that no test changes, so that only a Clear can remove it.
func (in *Instance) SetSentinel() { in.Want(9, "Sentinel") }

// WantCleared checks whether the sentinel has been removed.
func (in *Instance) WantCleared(want bool) {
	in.Fleet.T.Helper()
	redistest.Equal(in.Fleet.T, "the cache was cleared", !Has(in, in.Users, 9), want)
}

// AwaitErr waits until Status has an error that contains text.
func (in *Instance) AwaitErr(text string) {
	in.Fleet.T.Helper()
	redistest.Eventually(in.Fleet.T, "Status says "+text, func() bool { return strings.Contains(fmt.Sprint(in.Status().Err), text) })
}

// WantWrongSetup checks that Sync and Status report cause, and returns the SQL that the error
// offers as a fix.
func (in *Instance) WantWrongSetup(cause string) (fix string) {
	in.Fleet.T.Helper()
	text := fmt.Sprint(in.TrySync())
	if !strings.Contains(text, cause) {
		in.Fleet.T.Fatalf("Sync gave %q, want %q", text, cause)
	}
	in.AwaitErr(cause)
	return FixIn(text)
}

// FixPrefix is the text that comes just before the SQL in a set-up error.
const FixPrefix = "To fix it, run: "

// FixIn returns the SQL that an error's text offers as a fix, or "" if it offers none.
func FixIn(text string) string {
	_, fix, _ := strings.Cut(text, FixPrefix)
	return fix
}

// ChangeURL returns dsn with its address, database and user replaced, each only if it is given.
func ChangeURL(t testing.TB, dsn, addr, database string, user *url.Userinfo) string {
	u, err := url.Parse(dsn)
	redistest.Must(t, err)
	u.Host = cmp.Or(addr, u.Host)
	u.Path = cmp.Or(database, u.Path)
	u.User = cmp.Or(user, u.User)
	return u.String()
}

// constant is a loader that needs no database.
func constant[K comparable](context.Context, K) (string, error) { return "cached", nil }

// Fill caches something under each key.
func Fill[K comparable](in *Instance, c *cache.Cache[K, string], keys ...K) {
	for _, key := range keys {
		Read(in, c, key, constant)
	}
}

// WantLeft checks which of keys c still has. want lists them as fmt prints a slice, such as "[1
// 2]".
func WantLeft[K comparable](in *Instance, c *cache.Cache[K, string], want string, keys ...K) {
	in.Fleet.T.Helper()
	var left []K
	for _, key := range keys {
		if Has(in, c, key) {
			left = append(left, key)
		}
	}
	redistest.Equal(in.Fleet.T, "keys left", fmt.Sprint(left), want)
}

func ownerTags(r follow.Row) []string { return []string{"owner:" + r.Text("owner_id")} }

// Lists adds a cache that is keyed and tagged by owner, and returns it with its rule on table
// items.
func Lists(in *Instance) (*cache.Cache[int, string], follow.Rule) {
	lists := NewCache(in, "lists", cache.Options[int, string]{
		Tags: func(owner int, _ string) []string { return []string{fmt.Sprint("owner:", owner)} },
	})
	return lists, follow.Tags(lists, "items", ownerTags)
}

// Crash cuts the instance off from both servers at once, as the death of its process would.
func (in *Instance) Crash() {
	in.Net.Reset(faultnet.All)
	in.Relay.Stop()
	_ = in.Close()
}

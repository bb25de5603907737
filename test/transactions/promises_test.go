package transactions

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/pgtest"
	. "github.com/corral/corral/internal/testenv/redistest"
)

const (
	// The trigger holds a COMMIT for as long as somebody has advisory lock 1.
	schema = `
		CREATE TABLE users AS SELECT id::bigint, 'old' AS name FROM generate_series(1, 3) id;
		CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
		CREATE CONSTRAINT TRIGGER gate AFTER UPDATE ON users INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION gate()`
	selectName = "SELECT name FROM users WHERE id = $1"
	updateName = "UPDATE users SET name = $2 WHERE id = $1"
)

type txKey struct{}

type names = cache.Cache[int64, string]

// A store is the users table through one library. Its queries take their transaction from the
// context.
type store interface {
	transact(ctx context.Context, fn func(context.Context) error) error
	name(ctx context.Context, id int64) (string, error)
	rename(ctx context.Context, id int64, name string) error
}

// A fleet is two instances of a cache of names, over one store.
type fleet struct {
	store
	writer, other *names
	admin         *pgx.Conn
}

func testRecipe(t *testing.T, open func(url string) store) {
	t.Parallel()
	url := pgtest.Start(t)
	admin, err := pgx.Connect(t.Context(), url)
	Must(t, err)
	defer admin.Close(t.Context())
	f := &fleet{store: open(url), admin: admin}
	f.exec(t, schema)

	// Without ReplicaLag, only the write at the end of a transaction can remove an old name.
	for name, replicaLag := range map[string]time.Duration{"default options": 0, "no ReplicaLag": -1} {
		t.Run(name, func(t *testing.T) {
			f.exec(t, "UPDATE users SET name = 'old'")
			redis := Start(t)
			f.writer = newInstance(t, redis, replicaLag)
			f.other = newInstance(t, redis, replicaLag)
			t.Run("a rollback leaves the old value", f.rollback)
			t.Run("a commit brings the new value", f.commit)
			t.Run("a commit is awaited after its caller has left", f.cancelledCommit)
		})
	}
}

// newInstance returns a Strict cache, so that a write has reached both instances when it returns.
func newInstance(t *testing.T, redis *Redis, replicaLag time.Duration) *names {
	client, err := cache.NewClient(redis.Client(t), cache.ClientOptions{Timeout: 10 * time.Second})
	Must(t, err)
	t.Cleanup(func() { client.Close() })
	c, err := cache.New(client, "names", cache.Options[int64, string]{TTL: time.Hour, Strict: true, ReplicaLag: replicaLag})
	Must(t, err)
	return c
}

func (f *fleet) exec(t *testing.T, sql string) {
	t.Helper()
	_, err := f.admin.Exec(t.Context(), sql)
	Must(t, err)
}

func (f *fleet) read(ctx context.Context, t *testing.T, c *names, id int64) string {
	t.Helper()
	name, err := c.GetOrLoad(ctx, id, f.name)
	Must(t, err)
	return name
}

func (f *fleet) expectServed(t *testing.T, id int64, want string) {
	t.Helper()
	Equal(t, "the writer's name", f.read(t.Context(), t, f.writer, id), want)
	Equal(t, "the other instance's name", f.read(t.Context(), t, f.other, id), want)
}

func (f *fleet) awaitServed(t *testing.T, id int64, want string) {
	t.Helper()
	Eventually(t, "both instances have the name "+want, func() bool {
		return f.read(t.Context(), t, f.writer, id) == want && f.read(t.Context(), t, f.other, id) == want
	})
}

func (f *fleet) write(ctx context.Context, id int64) error {
	return errors.Join(f.rename(ctx, id, "new"), f.writer.Delete(ctx, id))
}

// writeAndRead writes inside a transaction, and then caches the old name in both instances, as any
// concurrent reader could.
func (f *fleet) writeAndRead(ctx context.Context, t *testing.T, id int64) {
	t.Helper()
	Must(t, f.write(ctx, id))
	Equal(t, "the name inside, with nothing cached", f.read(ctx, t, f.writer, id), "new")
	f.expectServed(t, id, "old")
	Equal(t, "the name inside, with the old one cached", f.read(ctx, t, f.writer, id), "new")
}

func (f *fleet) rollback(t *testing.T) {
	refused := errors.New("refused")
	err := f.transact(t.Context(), func(ctx context.Context) error {
		f.writeAndRead(ctx, t, 1)
		return refused
	})
	Equal(t, "the error is fn's", errors.Is(err, refused), true)
	f.expectServed(t, 1, "old")
}

func (f *fleet) commit(t *testing.T) {
	Must(t, f.transact(t.Context(), func(ctx context.Context) error {
		f.writeAndRead(ctx, t, 2)
		return nil
	}))
	f.expectServed(t, 2, "new")
}

// cancelledCommit fails for a recipe that stops waiting for its COMMIT when the caller leaves, and
// so invalidates before the commit takes effect.
func (f *fleet) cancelledCommit(t *testing.T) {
	f.exec(t, "SELECT pg_advisory_lock(1)")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	ended := Go(func() error { return f.transact(ctx, func(ctx context.Context) error { return f.write(ctx, 3) }) })
	Eventually(t, "the COMMIT is at the gate", func() (waits bool) {
		Must(t, f.admin.QueryRow(t.Context(), "SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted)").Scan(&waits))
		return waits
	})
	cancel()
	f.expectServed(t, 3, "old")
	f.exec(t, "SELECT pg_advisory_unlock(1)")
	Must(t, Receive(t, ended))
	f.awaitServed(t, 3, "new")
}

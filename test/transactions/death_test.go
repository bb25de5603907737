package transactions

import (
	"crypto/rand"
	"testing"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/pgtest"
	. "github.com/corral/corral/internal/testenv/redistest"
)

func TestAWriterThatIsKilledAfterItsCommit(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	for removal := range removals {
		for name, openFor := range map[string]time.Duration{"short": 0, "longer than ReplicaLag": replicaLag * 5 / 4} {
			t.Run(removal+"/"+name, func(t *testing.T) {
				t.Parallel()
				// Each subtest has a table of its own, in a schema of its own.
				url := server + "&search_path=" + newSchema(t, server)
				checkKilledWriter(t, url, removal, openFor)
			})
		}
	}
}

func newSchema(t *testing.T, url string) string {
	name := "s" + rand.Text()
	_, err := openSQL(t, url).Exec("CREATE SCHEMA " + name + "; SET search_path = " + name + ";" + schema)
	Must(t, err)
	return name
}

// The writer's transaction stays open for openFor. A reader then caches the old name, and the
// writer commits and is killed.
func checkKilledWriter(t *testing.T, url, removal string, openFor time.Duration) {
	f := &fleet{store: sqlStore{openSQL(t, url)}}
	redis := Real(t)
	startReader := func() *names {
		client, c, err := openTaggedNames(redis.Client(t))
		Must(t, err)
		t.Cleanup(func() { client.Close() })
		return c
	}
	reader := startReader()
	inspect := func() cache.EntryInfo {
		info, err := reader.Inspect(t.Context(), 1)
		Must(t, err)
		return info
	}
	Equal(t, "the name at first", f.read(t.Context(), t, reader, 1), "old")

	w := startWriter(t, redis.Servers[0].Addr, url, removal)
	Equal(t, "the name is still in Redis after the write", inspect().Remote, false)
	time.Sleep(openFor)
	// The first try succeeds, unless a busy machine has held up the writer's repeats.
	Eventually(t, "the old name is cached, but only for a short time", func() bool {
		Equal(t, "the name before the commit", f.read(t.Context(), t, reader, 1), "old")
		info := inspect()
		return info.Remote && info.TTL < 2*replicaLag
	})
	w.commit(t)
	w.Kill()

	for _, c := range []*names{reader, startReader()} {
		Eventually(t, "an instance has the new name", func() bool { return f.read(t.Context(), t, c, 1) == "new" })
	}
}

package invalidation

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/l2/notification"
	"github.com/corral/corral/internal/redisx"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

func TestMain(m *testing.M) { Main(m) }

var (
	ctx = context.Background()
	key = Key("test", "users")
)

// A fleet is the instances of one cache, on a server of their own.
type fleet struct {
	t     *testing.T
	redis *Redis
	admin redis.UniversalClient
}

func newFleet(t *testing.T) *fleet {
	t.Parallel()
	r := Start(t)
	return &fleet{t, r, r.Client(t)}
}

// backup returns the function that puts the log back as it is now.
func (f *fleet) backup() (restore func()) {
	fields, err := f.admin.HGetAll(ctx, key).Result()
	Must(f.t, err)
	return func() {
		Must(f.t, f.admin.Del(ctx, key).Err())
		Must(f.t, f.admin.HSet(ctx, key, fields).Err())
	}
}

// An instance is a Log and its Owner. It gets only the notifications that its test gives it.
type instance struct {
	*Log
	t   *testing.T
	net *faultnet.Net

	dropsMu             sync.Mutex
	drops               []string
	lostReports, failed atomic.Int32
	unsubscribed        atomic.Bool
}

// joinPolling returns an instance that polls in the background.
func (f *fleet) joinPolling(cfg Config) *instance {
	rdb, net := f.redis.FaultyClient(f.t)
	executor, err := redisx.New(rdb, redisx.Options{Timeout: 30 * time.Second, Logger: new(LogBuffer).Logger()})
	Must(f.t, err)
	in := &instance{t: f.t, net: net}
	cfg.Executor = executor
	cfg.IdlePoller = new(IdlePoller)
	cfg.Owner = in
	cfg.Prefix = "test"
	cfg.Cache = "users"
	cfg.MaxLag = cmp.Or(cfg.MaxLag, time.Hour)
	in.Log = Open(cfg)
	f.t.Cleanup(func() {
		net.Reset(faultnet.All)
		executor.Close()
		in.Close()
	})
	return in
}

// join returns an instance that is current, and from now on polls only when its test says so.
func (f *fleet) join(cfg Config) *instance {
	in := f.joinPolling(cfg)
	in.stopPolling()
	in.catchUp()
	in.wantDrops("all")
	in.wantsToPoll()
	return in
}

func (in *instance) Drop(ids []keyid.ID, _ int64) { in.note(fmt.Sprint(ids[0])) }
func (in *instance) DropAll()                     { in.note("all") }
func (in *instance) IsSubscribed() bool           { return !in.unsubscribed.Load() }
func (in *instance) NotificationsLost()           { in.lostReports.Add(1) }
func (in *instance) PollFailed(error)             { in.failed.Add(1) }

func (in *instance) note(drop string) {
	in.dropsMu.Lock()
	defer in.dropsMu.Unlock()
	in.drops = append(in.drops, drop)
}

// wantDrops checks what has been dropped since the last check: each record's first ID, or "all".
func (in *instance) wantDrops(want string) {
	in.t.Helper()
	in.dropsMu.Lock()
	defer in.dropsMu.Unlock()
	Equal(in.t, "dropped", strings.Join(in.drops, " "), want)
	in.drops = nil
}

// wantsToPoll reports whether a poll has been requested since the last check.
func (in *instance) wantsToPoll() bool {
	select {
	case <-in.pollRequested:
		return true
	default:
		return false
	}
}

func (in *instance) catchUp() {
	in.t.Helper()
	Must(in.t, in.CatchUp(max(monotime.Now(), in.Watermark()+1)))
}

func (in *instance) write(kind Kind, ids ...keyid.ID) *Write {
	in.t.Helper()
	w := in.Append(kind, ids)
	Must(in.t, w.Send())
	return w
}

// fill writes full records, of other IDs than tests use, until there are more than n IDs.
func (in *instance) fill(kind Kind, n int) {
	ids := make([]keyid.ID, MaxIDs)
	for i := range ids {
		ids[i] = keyid.ID(1000 + i)
	}
	for written := 0; written <= n; written += MaxIDs {
		in.write(kind, ids...)
	}
}

// receive gives the instance the notifications of writes.
func (in *instance) receive(writes ...*Write) {
	for _, w := range writes {
		in.HandleNotification(notification.LogRecord, w.Op.Reply.([]any)[0].(string))
	}
}

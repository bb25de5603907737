package relay

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/corral/corral/follow/internal/source"
	"github.com/corral/corral/internal/l2/election"
	"github.com/corral/corral/internal/redisx"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

func TestMain(m *testing.M) { Main(m) }

const queueKey = "corral:{:follow:shop}:relay:q"

var (
	id    = source.KeyColumn{Name: "id", Kind: source.Integer}
	users = source.Table{TableName: source.TableName{Name: "users"}, Keys: []source.KeyColumn{id}}
	items = source.Table{TableName: source.TableName{Name: "items"}}
)

// A rig is a leader that follows items and users, whose every step a test takes, and a queue to a
// reader of users. No hint is heard.
type rig struct {
	source.Term // The rig stands for the leader's term, of which only Writers is used.

	t       *testing.T
	redis   *Redis
	net     *faultnet.Net // the leader's
	sender  *Sender
	state   source.TableState // of users
	writers []string
}

func newRig(t *testing.T, r *Redis) *rig {
	g := &rig{t: t, redis: r, state: source.TableState{Signature: "first", KeyErrs: []error{nil}}}
	var b *election.Election
	b, g.net = g.board()
	g.sender = NewSender(b, []source.Table{items, users})
	t.Cleanup(g.sender.Stop)
	return g
}

func (g *rig) board() (*election.Election, *faultnet.Net) {
	rdb, net := g.redis.FaultyClient(g.t)
	l, err := redisx.New(rdb, redisx.Options{Timeout: 20 * time.Second})
	Must(g.t, err)
	g.t.Cleanup(l.Close)
	return election.New(l, "corral", "shop"), net
}

func (g *rig) Writers(context.Context, int) ([]string, error) {
	return append([]string(nil), g.writers...), nil
}

func (g *rig) poll() []*Subscription { return g.sender.Poll(g.t.Context(), []string{"q"}) }

func (g *rig) checkpoint(subscriptions []*Subscription) {
	for _, s := range subscriptions {
		Must(g.t, s.Checkpoint(g.t.Context(), g, source.Snapshot{Tables: []source.TableState{{}, g.state}}, 0))
	}
}

func rowOf(text string) *source.Row {
	return &source.Row{Columns: []string{"id"}, Values: []source.Value{{Text: text, Known: true}}}
}

func (g *rig) insert(texts ...string) {
	tx := g.sender.Begin()
	for _, text := range texts {
		if tx.Wants(1) {
			tx.Row(1, nil, rowOf(text))
		}
	}
	g.sender.Deliver(tx)
}

// awaitSent returns once the backlog has been taken for an entry.
func (g *rig) awaitSent() {
	s := g.sender.current()[0]
	Eventually(g.t, "the backlog is taken", func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.backlog.Transactions == nil && s.backlog.Checkpoint == nil
	})
}

// A reader is a term of a Source, and its Sink.
type reader struct {
	source.Term
	*rig
	net   *faultnet.Net
	ended <-chan error

	mu   sync.Mutex
	seen []string
	last *source.Row
}

// open returns a reader that does not stream yet.
func (g *rig) open(tables ...source.Table) *reader {
	b, net := g.board()
	r := &reader{rig: g, net: net}
	plan := source.Plan{Tables: append([]source.Table{users}, tables...), BarrierInterval: 80 * time.Millisecond, IdleTimeout: time.Hour}
	var err error
	r.Term, err = NewSource(b.Queue("q"), plan).Lead(g.t.Context(), r)
	Must(g.t, err)
	return r
}

func (r *reader) stream() *reader {
	r.ended = Go(func() error { return r.Stream(r.t.Context()) })
	return r
}

func (r *reader) Begin() source.Changes           { return r }
func (r *reader) Deliver(...source.Changes) error { return nil }
func (r *reader) Len() int                        { return 0 }
func (r *reader) Table(int)                       { r.Row(0, nil, rowOf("all")) }

func (r *reader) Row(_ int, _, after *source.Row) {
	r.mu.Lock()
	defer r.mu.Unlock()
	text := after.Values[0].Text
	r.seen = append(r.seen, text[:min(len(text), 8)])
	r.last = after
}

// took returns what has been delivered since the last call.
func (r *reader) took() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	seen := strings.Join(r.seen, " ")
	r.seen = nil
	return seen
}

func (r *reader) ask() <-chan source.Snapshot {
	return Go(func() source.Snapshot {
		point, _ := r.Barrier(r.t.Context())
		return point
	})
}

// barrier has the leader run rounds until the reader has reached a barrier.
func (r *reader) barrier() (point source.Snapshot) {
	r.t.Helper()
	reached := r.ask()
	Eventually(r.t, "the barrier is reached", func() bool {
		r.checkpoint(r.poll())
		select {
		case point = <-reached:
			return true
		default:
			return false
		}
	})
	return point
}

func (r *reader) signature() string { return r.barrier().Tables[0].Signature }

func TestRowsArriveAsTheyWere(t *testing.T) {
	for name, start := range map[string]func(testing.TB) *Redis{"one server": func(t testing.TB) *Redis { return Real(t) }, "Cluster": Cluster} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := newRig(t, start(t))
			r := g.open().stream()
			r.barrier()
			tx := g.sender.Begin()
			Equal(t, "a table without a subscriber is wanted", tx.Wants(0), false)
			tx.Row(1, rowOf("old"), &source.Row{
				Columns: []string{"id", "unread", "null"},
				Values:  []source.Value{{Text: "\xff\x00", Known: true}, {}, {Known: true, Null: true}},
				Inexact: []string{"id", "unread"},
				Changed: func() ([]string, error) { return []string{"unread"}, source.NewSetupError("SQL", "cause") },
			})
			Equal(t, "the source is to keep it", tx.Len() > 0, true)
			g.sender.Deliver(tx)
			r.barrier()
			Equal(t, "rows", r.took(), "\xff\x00")
			Equal(t, "the row", fmt.Sprint(r.last.Columns, r.last.Values[1], r.last.Inexact), "[id null] { true true} [id]")
			changed, err := r.last.Changed()
			_, isSetup := errors.AsType[*source.SetupError](err)
			Equal(t, "Changed", fmt.Sprint(changed, err, isSetup), "[unread] cause true")
		})
	}
}

// An outbox whose triggers cannot compare columns gives each update the SQL for new triggers.
func TestSQLOfAnUpdatesErrorDoesNotFillATransaction(t *testing.T) {
	t.Parallel()
	g := newRig(t, Real(t))
	r := g.open().stream()
	r.barrier()
	cannotTell := source.NewSetupError(strings.Repeat("SELECT 1; ", 400), "the triggers are old")
	tx := g.sender.Begin()
	for range 1000 {
		after := rowOf("1")
		after.Changed = func() ([]string, error) { return nil, cannotTell }
		tx.Row(1, rowOf("1"), after)
	}
	Equal(t, "tables that count as changed whole", len(tx.whole), 0)
}

func TestBarrierIgnoresACheckpointWhoseRoundBeganEarlier(t *testing.T) {
	t.Parallel()
	g := newRig(t, Real(t))
	r := g.open().stream()
	r.barrier()
	early := g.poll()
	token := early[0].token
	reached := r.ask()
	Eventually(t, "the token is posted", func() bool { return g.redis.Servers[0].Admin.HGet(t.Context(), queueKey, "token").Val() != token })
	g.state.Signature = "early"
	g.checkpoint(early)
	g.awaitSent()
	g.insert("1")
	Eventually(t, "the reader is past the checkpoint", func() bool { return r.took() == "1" })
	g.state.Err = errors.New("late")
	g.checkpoint(g.poll())
	Equal(t, "the checkpoint", fmt.Sprint(Receive(t, reached).Tables[0].Err), "late")
}

func TestWhatHasNoRowsChangesTheWholeTable(t *testing.T) {
	t.Parallel()
	g := newRig(t, Real(t))
	early := g.sender.Begin()
	r := g.open().stream()
	r.barrier()
	g.sender.Deliver(early)
	r.barrier()
	Equal(t, "after a transaction that began before the subscription", r.took(), "all")

	half := strings.Repeat("x", maxTransaction/2)
	g.insert("1", half, half, "2")
	r.barrier()
	Equal(t, "after a large one", r.took(), "all")

	held := g.net.HoldRequest(faultnet.Script("queue"))
	g.insert("1")
	Receive(t, held.Reached())
	for range 3 {
		g.insert(half)
	}
	g.insert("2")
	held.Release()
	r.barrier()
	Equal(t, "after a large backlog", r.took(), "1 all 2")
}

func TestQueueIsCappedAndAFullOneDrains(t *testing.T) {
	t.Parallel()
	g := newRig(t, Real(t))
	r := g.open()
	g.poll()
	const entries = 7 // Six of them fill the queue.
	for range entries {
		g.insert(strings.Repeat("x", 1100<<10))
		g.awaitSent()
	}
	tries := g.net.Count(faultnet.Script("queue"))
	Eventually(t, "the last is refused", func() bool { return tries.Commands.Load() > 1 })
	admin := g.redis.Servers[0].Admin
	Equal(t, "the next entry", admin.HGet(t.Context(), queueKey, "next").Val(), "7")
	Equal(t, "it expires", admin.PTTL(t.Context(), queueKey).Val() > 0, true)
	r.stream().barrier()
	Equal(t, "rows", strings.Count(r.took(), "xxxxxxxx"), entries)
}

func TestSignatureTellsOfAChangeThatIsUndoneBetweenTwoBarriers(t *testing.T) {
	t.Parallel()
	g := newRig(t, Real(t))
	r := g.open().stream()
	usual := g.state
	for _, between := range []source.TableState{usual, {Signature: "second", KeyErrs: []error{nil}}, {Signature: "first", Err: errors.New("gone")}} {
		before := r.signature()
		g.state = between
		g.checkpoint(g.poll())
		g.state = usual
		Equal(t, fmt.Sprint("the signature stays after ", between), r.signature() == before, between.Signature == "first" && between.Err == nil)
	}
}

func TestTableSettlesOnceItsFirstWritersHaveEnded(t *testing.T) {
	t.Parallel()
	g := newRig(t, Real(t))
	r := g.open().stream()
	for _, step := range []struct {
		writers []string
		settled bool
	}{{[]string{"a"}, false}, {[]string{"a", "b"}, false}, {[]string{"b"}, true}} {
		g.writers = step.writers
		r.barrier()
		writers, err := r.Term.Writers(t.Context(), 0)
		Must(t, err)
		Equal(t, fmt.Sprint("settled with ", step.writers), len(writers) == 0, step.settled)
	}
}

func TestWhatTheLeaderHasNotCheckedIsAProblem(t *testing.T) {
	t.Parallel()
	g := newRig(t, Real(t))
	keyed := source.Table{TableName: items.TableName, Keys: []source.KeyColumn{id}}
	tables := g.open(source.Table{TableName: source.TableName{Name: "other"}}, keyed).stream().barrier().Tables
	Equal(t, "a table and key that it has", errors.Join(tables[0].Err, tables[0].KeyErrs[0]), nil)
	Equal(t, "a table that it lacks", fmt.Sprint(tables[1].Err), `the leader does not follow table "other"`)
	Equal(t, "a key that it lacks", fmt.Sprint(tables[2].KeyErrs), `[the leader has no such key in column "id"]`)
}

func TestNextReaderContinuesOnlyFromWhatIsKept(t *testing.T) {
	t.Parallel()
	g := newRig(t, Real(t))
	first := g.open().stream()
	older := first.barrier()
	g.insert("1")
	newer := first.barrier()
	first.Confirm(newer.Position)
	first.barrier()
	g.insert("2")

	second := g.open().stream()
	Equal(t, "the end of the first", Receive(t, first.ended), election.ErrQueueLost)
	Equal(t, "the signature", second.signature(), newer.Tables[0].Signature)
	Equal(t, "rows", second.took(), "2")
	for position, want := range map[string]bool{newer.Position: true, older.Position: false, "relay.other.99": false, "term@99": false, "": false} {
		Equal(t, "continues from "+position, second.Continues(position), want)
	}
}

func TestGapEndsTheTerm(t *testing.T) {
	t.Parallel()
	g := newRig(t, Real(t))
	r := g.open()
	g.poll()
	for _, text := range []string{"1", "2"} {
		g.insert(text)
		g.awaitSent()
	}
	admin := g.redis.Servers[0].Admin
	Eventually(t, "both are there", func() bool { return admin.HExists(t.Context(), queueKey, "e2").Val() })
	Must(t, admin.HSet(t.Context(), queueKey, "first", 2).Err()) // Another reader has confirmed the first.
	Equal(t, "the end", Receive(t, r.stream().ended), errGap)
}

func TestEntriesThatMayBeMissingChangeTheSignature(t *testing.T) {
	t.Parallel()
	g := newRig(t, Real(t))
	admin, ctx := g.redis.Servers[0].Admin, t.Context()
	r := g.open().stream()
	signatures := map[string]bool{r.signature(): true}
	wantNew := func(after string) {
		signature := r.signature()
		Equal(t, "the signature has been seen before "+after, signatures[signature], false)
		signatures[signature] = true
	}

	g.sender.Stop()
	wantNew("a new term of the leader")

	snapshot := admin.Dump(ctx, queueKey).Val()
	g.insert("1")
	r.barrier()
	Must(t, admin.RestoreReplace(ctx, queueKey, time.Hour, snapshot).Err())
	wantNew("a rollback")

	Must(t, admin.Del(ctx, queueKey).Err())
	Equal(t, "the end after a loss", Receive(t, r.ended), election.ErrQueueLost)
	r = g.open().stream()
	wantNew("a loss")
}

func TestAppendMayRunTwiceOrLate(t *testing.T) {
	t.Parallel()
	g := newRig(t, Real(t))
	r := g.open().stream()
	isAppend := func(args []string) bool { return strings.Contains(strings.Join(args, " "), " append ") }
	opening := g.net.Capture(isAppend)
	signature := r.signature()
	g.net.LoseReply(isAppend)
	g.insert("1")
	r.barrier()
	Must(t, opening.Replay())
	g.insert("2")
	Equal(t, "the signature", r.signature(), signature)
	Equal(t, "rows", r.took(), "1 2")

	g.sender.Stop()
	signature = r.signature()
	Must(t, opening.Replay()) // It brings the first stream back, with its first entry alone.
	g.insert("3")
	Equal(t, "the signature stays though a row was refused", r.signature() == signature, false)
}

func TestBoardListsQueuesAndLeavesItsSeatFreeForOneThatWaits(t *testing.T) {
	t.Parallel()
	g := newRig(t, Real(t))
	waiting, _ := g.board()
	standing, _ := g.board()
	seat, err := waiting.Post(election.Notice{Wish: election.Wait, Lease: 9 * time.Second, Queue: "q"})
	Must(t, err)
	Equal(t, "the holder", seat.Holder, "")
	seat, err = standing.Post(election.Notice{Wish: election.Stand, Lease: 9 * time.Second})
	Must(t, err)
	Equal(t, "the other's seat", fmt.Sprint(seat.Mine, seat.Standbys, seat.Queues), "true true [q]")
}

func TestSubscriptionEndsWithItsQueue(t *testing.T) {
	t.Parallel()
	g := newRig(t, Real(t))
	g.open()
	g.poll()
	Equal(t, "subscriptions that the board no longer lists", len(g.sender.Poll(t.Context(), nil)), 1)
	admin := g.redis.Servers[0].Admin
	Must(t, admin.Del(t.Context(), queueKey).Err())
	Equal(t, "subscriptions without a queue", len(g.poll()), 0)
	Equal(t, "rows are wanted", g.sender.Begin().Wants(1), false)
}

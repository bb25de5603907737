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

// A fixture is a leader that follows items and users, with a queue to a reader of users. The test
// performs each of the leader's steps. No notifications are delivered.
type fixture struct {
	source.Term // The fixture acts as the leader's term, of which only Writers is used.

	t       *testing.T
	redis   *Redis
	net     *faultnet.Net // net connects the leader to Redis.
	sender  *Sender
	state   source.TableState // state describes the table users.
	writers []string
}

func newFixture(t *testing.T, r *Redis) *fixture {
	fx := &fixture{t: t, redis: r, state: source.TableState{Signature: "first", KeyErrs: []error{nil}}}
	var e *election.Election
	e, fx.net = fx.joinElection()
	fx.sender = NewSender(e, []source.Table{items, users})
	t.Cleanup(fx.sender.Stop)
	return fx
}

func (fx *fixture) joinElection() (*election.Election, *faultnet.Net) {
	rdb, net := fx.redis.FaultyClient(fx.t)
	executor, err := redisx.New(rdb, redisx.Options{Timeout: 20 * time.Second})
	Must(fx.t, err)
	fx.t.Cleanup(executor.Close)
	return election.New(executor, "corral", "shop"), net
}

func (fx *fixture) Writers(context.Context, int) ([]string, error) {
	return append([]string(nil), fx.writers...), nil
}

func (fx *fixture) poll() []*Subscription { return fx.sender.Refresh(fx.t.Context(), []string{"q"}) }

func (fx *fixture) sendMarkers(subscriptions []*Subscription) {
	for _, s := range subscriptions {
		Must(fx.t, s.SendMarker(fx.t.Context(), fx, source.BarrierResult{Tables: []source.TableState{{}, fx.state}}, 0))
	}
}

func rowOf(text string) *source.Row {
	return &source.Row{Columns: []string{"id"}, Values: []source.Value{{Text: text, Known: true}}}
}

// addRow adds a change of the table users, with all of its columns.
func addRow(tx *Transaction, before, after *source.Row) {
	tx.Row(1, before, after, after.Columns, after.Columns)
}

func (fx *fixture) insert(texts ...string) {
	tx := fx.sender.Begin()
	for _, text := range texts {
		if tx.Wants(1) {
			addRow(tx, nil, rowOf(text))
		}
	}
	fx.sender.Deliver(tx)
}

// awaitSent returns once the backlog has been taken for a message.
func (fx *fixture) awaitSent() {
	s := fx.sender.current()[0]
	Eventually(fx.t, "the backlog is taken", func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.backlog.Transactions == nil && s.backlog.Marker == nil
	})
}

// A reader is a term of a Source, and its Sink.
type reader struct {
	source.Term
	*fixture
	net   *faultnet.Net
	ended <-chan error

	mu   sync.Mutex
	seen []string
	last *source.Row
}

// open returns a reader that does not stream yet.
func (fx *fixture) open(tables ...source.Table) *reader {
	e, net := fx.joinElection()
	r := &reader{fixture: fx, net: net}
	plan := source.Plan{Tables: append([]source.Table{users}, tables...), BarrierInterval: 80 * time.Millisecond, IdleTimeout: time.Hour}
	var err error
	r.Term, err = NewSource(e.Queue("q"), plan).Lead(fx.t.Context(), r)
	Must(fx.t, err)
	return r
}

func (r *reader) stream() *reader {
	r.ended = Go(func() error { return r.Stream(r.t.Context()) })
	return r
}

func (r *reader) Begin() source.Changes                    { return r }
func (r *reader) Deliver(...source.Changes) error          { return nil }
func (r *reader) Positions([]source.TableState) [][]string { return nil }
func (r *reader) Len() int                                 { return 0 }
func (r *reader) Table(int)                                { r.Row(0, nil, rowOf("all")) }

func (r *reader) Row(_ int, _, after *source.Row) {
	r.mu.Lock()
	defer r.mu.Unlock()
	text := after.Values[0].Text
	r.seen = append(r.seen, text[:min(len(text), 8)])
	r.last = after
}

// takeRows returns what has been delivered since the last call.
func (r *reader) takeRows() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	seen := strings.Join(r.seen, " ")
	r.seen = nil
	return seen
}

func (r *reader) startBarrier() <-chan source.BarrierResult {
	return Go(func() source.BarrierResult {
		result, _ := r.Barrier(r.t.Context())
		return result
	})
}

// barrier has the leader send markers until the reader has reached a barrier.
func (r *reader) barrier() (result source.BarrierResult) {
	r.t.Helper()
	reached := r.startBarrier()
	Eventually(r.t, "the barrier is reached", func() bool {
		r.sendMarkers(r.poll())
		select {
		case result = <-reached:
			return true
		default:
			return false
		}
	})
	return result
}

func (r *reader) signature() string { return r.barrier().Tables[0].Signature }

func TestRowsArriveAsTheyWere(t *testing.T) {
	for name, start := range map[string]func(testing.TB) *Redis{
		"one server": func(t testing.TB) *Redis { return Real(t) },
		"Cluster":    Cluster,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			fx := newFixture(t, start(t))
			r := fx.open().stream()
			r.barrier()
			tx := fx.sender.Begin()
			Equal(t, "a table without a subscriber is wanted", tx.Wants(0), false)
			addRow(tx, rowOf("old"), &source.Row{
				Columns: []string{"id", "unread", "null"},
				Values:  []source.Value{{Text: "\xff\x00", Known: true}, {}, {Known: true, Null: true}},
				Inexact: []string{"id", "unread"},
				Changed: func() ([]string, error) { return []string{"unread"}, source.NewSetupError("SQL", "cause") },
			})
			Equal(t, "the source is to keep it", tx.Len() > 0, true)
			fx.sender.Deliver(tx)
			r.barrier()
			Equal(t, "rows", r.takeRows(), "\xff\x00")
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
	fx := newFixture(t, Real(t))
	r := fx.open().stream()
	r.barrier()
	cannotTell := source.NewSetupError(strings.Repeat("SELECT 1; ", 400), "the triggers are old")
	tx := fx.sender.Begin()
	for range 1000 {
		after := rowOf("1")
		after.Changed = func() ([]string, error) { return nil, cannotTell }
		addRow(tx, rowOf("1"), after)
	}
	Equal(t, "tables that count as changed whole", len(tx.wholeTables), 0)
}

func TestBarrierIgnoresAMarkerWhosePassBeganEarlier(t *testing.T) {
	t.Parallel()
	fx := newFixture(t, Real(t))
	r := fx.open().stream()
	r.barrier()
	early := fx.poll()
	token := early[0].token
	reached := r.startBarrier()
	Eventually(t, "the token is stored", func() bool {
		return fx.redis.Servers[0].Admin.HGet(t.Context(), queueKey, "token").Val() != token
	})
	fx.state.Signature = "early"
	fx.sendMarkers(early)
	fx.awaitSent()
	fx.insert("1")
	Eventually(t, "the reader is past the marker", func() bool { return r.takeRows() == "1" })
	fx.state.Err = errors.New("late")
	fx.sendMarkers(fx.poll())
	Equal(t, "the marker", fmt.Sprint(Receive(t, reached).Tables[0].Err), "late")
}

func TestWhatHasNoRowsChangesTheWholeTable(t *testing.T) {
	t.Parallel()
	fx := newFixture(t, Real(t))
	early := fx.sender.Begin()
	r := fx.open().stream()
	r.barrier()
	fx.sender.Deliver(early)
	r.barrier()
	Equal(t, "after a transaction that began before the subscription", r.takeRows(), "all")

	half := strings.Repeat("x", maxTransactionBytes/2)
	fx.insert("1", half, half, "2")
	r.barrier()
	Equal(t, "after a large one", r.takeRows(), "all")

	held := fx.net.HoldRequest(func(args []string) bool { // A marker may still be on its way.
		return faultnet.Script("queue")(args) && strings.Contains(strings.Join(args, " "), "Transactions")
	})
	fx.insert("1")
	Receive(t, held.Reached())
	for range 3 {
		fx.insert(half)
	}
	fx.insert("2")
	held.Release()
	r.barrier()
	Equal(t, "after a large backlog", r.takeRows(), "1 all 2")
}

func TestChangesOfWholeTablesCountTowardsTheBacklogsLimit(t *testing.T) {
	s := &Subscription{leaderIndexes: []int{0}}
	for range maxBacklogBytes/minChangeBytes + 1 {
		s.addToBacklog([]change{{Table: 0}})
	}
	Equal(t, "transactions in the backlog", len(s.backlog.Transactions), 1)
}

func TestQueueIsCappedAndAFullOneDrains(t *testing.T) {
	t.Parallel()
	fx := newFixture(t, Real(t))
	r := fx.open()
	fx.poll()
	const messages = 7 // Six of them fill the queue.
	for range messages {
		fx.insert(strings.Repeat("x", 1100<<10))
		fx.awaitSent()
	}
	tries := fx.net.Count(faultnet.Script("queue"))
	Eventually(t, "the last is refused", func() bool { return tries.Commands.Load() > 1 })
	admin := fx.redis.Servers[0].Admin
	Equal(t, "the next message", admin.HGet(t.Context(), queueKey, "next").Val(), "7")
	Equal(t, "it expires", admin.PTTL(t.Context(), queueKey).Val() > 0, true)
	r.stream().barrier()
	Equal(t, "rows", strings.Count(r.takeRows(), "xxxxxxxx"), messages)
}

func TestSignatureShowsAChangeThatIsUndoneBetweenTwoBarriers(t *testing.T) {
	t.Parallel()
	fx := newFixture(t, Real(t))
	r := fx.open().stream()
	usual := fx.state
	for _, between := range []source.TableState{
		usual,
		{Signature: "second", KeyErrs: []error{nil}},
		{Signature: "first", Err: errors.New("gone")},
	} {
		before := r.signature()
		fx.state = between
		fx.sendMarkers(fx.poll())
		fx.state = usual
		unaltered := between.Signature == "first" && between.Err == nil
		Equal(t, fmt.Sprint("the signature stays after ", between), r.signature() == before, unaltered)
	}
}

func TestWritersAreDoneOnceTheFirstOnesHaveEnded(t *testing.T) {
	t.Parallel()
	fx := newFixture(t, Real(t))
	r := fx.open().stream()
	for _, step := range []struct {
		writers []string
		done    bool
	}{{[]string{"a"}, false}, {[]string{"a", "b"}, false}, {[]string{"b"}, true}} {
		fx.writers = step.writers
		r.barrier()
		writers, err := r.Term.Writers(t.Context(), 0)
		Must(t, err)
		Equal(t, fmt.Sprint("done with ", step.writers), len(writers) == 0, step.done)
	}
}

func TestWhatTheLeaderHasNotCheckedIsAProblem(t *testing.T) {
	t.Parallel()
	fx := newFixture(t, Real(t))
	keyed := source.Table{TableName: items.TableName, Keys: []source.KeyColumn{id}}
	tables := fx.open(source.Table{TableName: source.TableName{Name: "other"}}, keyed).stream().barrier().Tables
	Equal(t, "a table and key that it has", errors.Join(tables[0].Err, tables[0].KeyErrs[0]), nil)
	Equal(t, "a table that it lacks", fmt.Sprint(tables[1].Err), `the leader does not follow table "other"`)
	Equal(t, "a key that it lacks", fmt.Sprint(tables[2].KeyErrs), `[the leader has no such key in column "id"]`)
}

func TestNextReaderContinuesOnlyFromWhatIsKept(t *testing.T) {
	t.Parallel()
	fx := newFixture(t, Real(t))
	first := fx.open().stream()
	older := first.barrier()
	fx.insert("1")
	newer := first.barrier()
	first.Confirm(newer.Position)
	first.barrier()
	fx.insert("2")

	second := fx.open().stream()
	Equal(t, "the end of the first", Receive(t, first.ended), election.ErrQueueLost)
	Equal(t, "the signature", second.signature(), newer.Tables[0].Signature)
	Equal(t, "rows", second.takeRows(), "2")
	for position, want := range map[string]bool{
		newer.Position: true, older.Position: false, "relay.other.99": false, "term@99": false, "": false,
	} {
		Equal(t, "continues from "+position, second.Continues(position), want)
	}
}

func TestGapEndsTheTerm(t *testing.T) {
	t.Parallel()
	fx := newFixture(t, Real(t))
	r := fx.open()
	fx.poll()
	for _, text := range []string{"1", "2"} {
		fx.insert(text)
		fx.awaitSent()
	}
	admin := fx.redis.Servers[0].Admin
	Eventually(t, "both are there", func() bool { return admin.HExists(t.Context(), queueKey, "e2").Val() })
	Must(t, admin.HSet(t.Context(), queueKey, "first", 2).Err()) // Another reader has confirmed the first.
	Equal(t, "the end", Receive(t, r.stream().ended), errGap)
}

func TestMessagesThatMayBeMissingChangeTheSignature(t *testing.T) {
	t.Parallel()
	fx := newFixture(t, Real(t))
	admin, ctx := fx.redis.Servers[0].Admin, t.Context()
	r := fx.open().stream()
	signatures := map[string]bool{r.signature(): true}
	wantNew := func(after string) {
		signature := r.signature()
		Equal(t, "the signature has been seen before "+after, signatures[signature], false)
		signatures[signature] = true
	}

	fx.sender.Stop()
	wantNew("a new term of the leader")

	snapshot := admin.Dump(ctx, queueKey).Val()
	fx.insert("1")
	r.barrier()
	Must(t, admin.RestoreReplace(ctx, queueKey, time.Hour, snapshot).Err())
	wantNew("a rollback")

	Must(t, admin.Del(ctx, queueKey).Err())
	Equal(t, "the end after a loss", Receive(t, r.ended), election.ErrQueueLost)
	r = fx.open().stream()
	wantNew("a loss")
}

func TestAppendMayRunTwiceOrLate(t *testing.T) {
	t.Parallel()
	fx := newFixture(t, Real(t))
	r := fx.open().stream()
	isAppend := func(args []string) bool { return strings.Contains(strings.Join(args, " "), " append ") }
	opening := fx.net.Capture(isAppend)
	signature := r.signature()
	fx.net.LoseReply(isAppend)
	fx.insert("1")
	r.barrier()
	Must(t, opening.Replay())
	fx.insert("2")
	Equal(t, "the signature", r.signature(), signature)
	Equal(t, "rows", r.takeRows(), "1 2")

	fx.sender.Stop()
	signature = r.signature()
	Must(t, opening.Replay()) // The replay brings the first stream back, with its first message alone.
	fx.insert("3")
	Equal(t, "the signature stays though a row was refused", r.signature() == signature, false)
}

func TestElectionListsQueuesAndWaitLeavesTheLeaseFree(t *testing.T) {
	t.Parallel()
	fx := newFixture(t, Real(t))
	waiting, _ := fx.joinElection()
	acquiring, _ := fx.joinElection()
	resp, err := waiting.Heartbeat(election.Request{Action: election.Wait, Lease: 9 * time.Second, Queue: "q"})
	Must(t, err)
	Equal(t, "the holder", resp.Holder, "")
	resp, err = acquiring.Heartbeat(election.Request{Action: election.Acquire, Lease: 9 * time.Second})
	Must(t, err)
	Equal(t, "the other's response", fmt.Sprint(resp.IsHolder, resp.HasStandbys, resp.Queues), "true true [q]")
}

func TestSubscriptionEndsWithItsQueue(t *testing.T) {
	t.Parallel()
	fx := newFixture(t, Real(t))
	fx.open()
	fx.poll()
	Equal(t, "subscriptions that the election no longer lists", len(fx.sender.Refresh(t.Context(), nil)), 1)
	admin := fx.redis.Servers[0].Admin
	Must(t, admin.Del(t.Context(), queueKey).Err())
	Equal(t, "subscriptions without a queue", len(fx.poll()), 0)
	Equal(t, "rows are wanted", fx.sender.Begin().Wants(1), false)
}

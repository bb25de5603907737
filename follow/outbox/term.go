package outbox

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/feed"
)

const (
	ticksPerLease = 4
	shortestLease = time.Second
)

var (
	errDeposed = errors.New("the lease in the database has passed to another leader, or was rolled back")
	validTerm  = regexp.MustCompile(`^\w*$`)
	denial     = regexp.MustCompile(`permission denied|command denied`)
)

// A term is one time as the leader, which a lease in the database decides. The lease counts its renewals
// as rounds, so a database that has lost commits shows that.
type term struct {
	*database
	dialect
	box      *box
	sink     feed.Sink
	id       string
	previous lease
	barriers chan barrier
	settled  atomic.Int64 // a round: a cache that was last vouched for before it has missed rows that are gone

	// Stream's alone.
	round     int64
	renewedAt time.Time
	routes    map[string][]route // by each name that an outbox row may give a table
}

type lease struct {
	term    string
	round   int64
	settled int64
	expired bool
}

// A barrier asks Stream to take some routes, and to say when the outbox has been drained since.
type barrier struct {
	routes  map[string][]route
	reached chan string
}

func (db *database) Lead(ctx context.Context, sink feed.Sink) (feed.Term, error) {
	ctx, cancel := context.WithTimeout(ctx, db.Patience)
	defer cancel()
	b, err := db.connect(ctx)
	if err != nil {
		return nil, err
	}
	t := &term{database: db, dialect: b.dialect, box: b, sink: sink, id: rand.Text(), barriers: make(chan barrier)}
	if err := t.takeLease(ctx); err != nil {
		return nil, t.explain(ctx, err)
	}
	return t, nil
}

func (t *term) expiry() string {
	return fmt.Sprintf("%s + %d", t.nowMillis(), max(ticksPerLease*t.Tick, shortestLease).Milliseconds())
}

func (t *term) takeLease(ctx context.Context) error {
	last := &t.previous
	query := fmt.Sprintf("SELECT term, round, settled, expires < %s FROM %s WHERE id = 1", t.nowMillis(), t.box.leader())
	switch err := t.db.QueryRowContext(ctx, query).Scan(&last.term, &last.round, &last.settled, &last.expired); {
	case errors.Is(err, sql.ErrNoRows) || err == nil && !validTerm.MatchString(last.term):
		return feed.Wrong(script([]string{"DELETE FROM " + t.box.leader(), t.box.insertLeader()}), "table %s has lost its row", t.box.leader())
	case err != nil:
		return err
	case !last.expired && last.term != t.lastTerm:
		return feed.ErrTaken
	}
	t.lastTerm = t.id
	err := t.setLease(ctx, last.term, last.round)
	if errors.Is(err, errDeposed) {
		return feed.ErrTaken
	}
	return err
}

// setLease starts the term's next round, if the lease is as expected.
func (t *term) setLease(ctx context.Context, holder string, round int64) error {
	began := time.Now()
	result, err := t.db.ExecContext(ctx, fmt.Sprintf("UPDATE %s SET term = '%s', round = %d, settled = %d, expires = %s WHERE id = 1 AND term = '%s' AND round = %d",
		t.box.leader(), t.id, t.round+1, t.settled.Load(), t.expiry(), holder, round))
	if err != nil {
		return err
	}
	if changed, err := result.RowsAffected(); err != nil || changed != 1 {
		return errDeposed
	}
	t.round, t.renewedAt = t.round+1, began
	return nil
}

// explain gives a refusal the SQL that mends it.
func (t *term) explain(ctx context.Context, err error) error {
	var user string
	if err == nil || !denial.MatchString(err.Error()) || t.db.QueryRowContext(ctx, "SELECT current_user").Scan(&user) != nil {
		return err
	}
	grantee := t.grantee(user)
	grants := []string{"GRANT SELECT, DELETE ON " + t.box.outbox() + " TO " + grantee, "GRANT SELECT, UPDATE ON " + t.box.leader() + " TO " + grantee}
	return feed.Wrong(script(grants), "user %s lacks a right: %v", grantee, err)
}

func (t *term) Barrier(ctx context.Context) (point feed.Point, err error) {
	reading, cancel := context.WithTimeout(ctx, t.Patience)
	defer cancel()
	b := barrier{reached: make(chan string, 1)}
	if point.Tables, b.routes, err = t.readCatalog(reading); err != nil {
		return point, t.explain(ctx, err)
	}
	for barriers := t.barriers; ; {
		select {
		case barriers <- b:
			barriers = nil
		case point.Position = <-b.reached:
			return point, nil
		case <-ctx.Done():
			return point, context.Cause(ctx)
		}
	}
}

// Continues needs the position to be of the term just before: a leader in between may have lacked a rule.
func (t *term) Continues(position string) bool {
	id, round := parsePosition(position)
	return round > 0 && id == t.previous.term && t.previous.settled <= round && round <= t.previous.round
}

func parsePosition(position string) (term string, round int64) {
	term, text, _ := strings.Cut(position, "@")
	round, _ = strconv.ParseInt(text, 10, 64)
	return term, round
}

// Writers finds none, as making a trigger waits for a table's writers.
func (*term) Writers(context.Context, int) ([]string, error) { return nil, nil }

// Confirm only takes note for the lease, as a row is deleted once it is delivered. A successor so
// notices a Redis that has gone back to an older voucher.
func (t *term) Confirm(position string) {
	_, round := parsePosition(position)
	t.settled.Store(round)
}

func (t *term) Resign(ctx context.Context) { // failing that, the lease runs out
	_, _ = t.db.ExecContext(ctx, fmt.Sprintf("UPDATE %s SET settled = %d, expires = 0 WHERE id = 1 AND term = '%s'", t.box.leader(), t.settled.Load(), t.id))
}

func (*term) Close(context.Context) {}

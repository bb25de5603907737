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

	"github.com/corral/corral/follow/internal/source"
)

const (
	// A term's ID is randomIDLength random characters followed by the server's ID, idLength in all.
	// A legacy release (see table.legacy) makes shorter IDs, which are all random.
	randomIDLength = 20
	idLength       = 32
)

var (
	errLeaseLost = errors.New("the lease in the database has passed to another leader, was rolled back, or can no longer be written")
	// validTerm matches the term IDs that are safe to put into SQL.
	validTerm = regexp.MustCompile(`^\w*$`)
	// accessDenied matches the errors of any driver for a missing privilege.
	accessDenied = regexp.MustCompile(`permission denied|command denied|SQLSTATE 42501|Error (1044|1142|1143|1227)\b`)
)

// A term is one period of leadership. It lasts as long as it holds the lease in the leader table.
// Each renewal of the lease increments its round, so a database that has lost commits shows an
// older round than the term expects. A term implements source.Term.
type term struct {
	*database
	store    *store
	sink     source.Sink
	serverID string // serverID is the server's at the start. The term ends if it changes.
	id       string
	previous lease                          // previous is the lease as this term found it.
	barriers chan chan source.BarrierResult // barriers carries each Barrier's reply channel to Stream.
	minRound atomic.Int64                   // minRound is what the term next writes to lease.minRound.

	// While Stream runs, only it may use these fields.
	conn           *connection
	round          int64
	renewedAt      time.Time
	routes         map[string][]*route // routes is keyed by the outbox's column table_name.
	ids            idTracker
	renewalRefused bool // renewalRefused means that setLease has returned errLeaseLost.
}

// A lease is the one row of the leader table.
type lease struct {
	term  string
	round int64
	// minRound (the column "settled") is the lowest round that a successor may continue from.
	minRound int64
	expired  bool
}

func (db *database) Lead(ctx context.Context, sink source.Sink) (source.Term, error) {
	t := &term{database: db, sink: sink, barriers: make(chan chan source.BarrierResult)}
	t.conn = &connection{pool: db.db, plan: db.Plan}
	if err := t.begin(ctx); err != nil {
		t.conn.release()
		return nil, err
	}
	return t, nil
}

func (t *term) begin(ctx context.Context) (err error) {
	if t.store, t.serverID, err = t.connect(ctx, t.conn); err != nil {
		return err
	}
	t.id = rand.Text()[:randomIDLength] + t.serverID
	return t.withGrantSQL(ctx, t.takeLease(ctx))
}

// takeLease takes the lease if it has expired or is this instance's own, or returns ErrTaken.
func (t *term) takeLease(ctx context.Context) error {
	last := &t.previous
	query := fmt.Sprintf("SELECT term, round, settled, expires < %s FROM %s WHERE id = 1", t.store.nowMillis(), t.store.leader())
	err := t.conn.queryRow(ctx, query, &last.term, &last.round, &last.minRound, &last.expired)
	corrupt := err == nil && !validTerm.MatchString(last.term)
	switch {
	case corrupt || errors.Is(err, sql.ErrNoRows):
		fix := joinStatements("DELETE FROM "+t.store.leader(), "INSERT INTO "+t.store.leader()+" "+firstLease)
		return source.NewSetupError(fix, "table %s has lost its row, or row security hides it", t.store.leader())
	case err != nil:
		return err
	case !last.expired && last.term != t.lastTerm:
		return source.ErrTaken
	}

	t.lastTerm = t.id
	err = t.setLease(ctx, last.term, last.round)
	if errors.Is(err, errLeaseLost) {
		return source.ErrTaken
	}
	return err
}

// renew extends the lease, which starts the term's next round.
func (t *term) renew(ctx context.Context) error { return t.setLease(ctx, t.id, t.round) }

// setLease writes this term and its next round into the lease, provided that the lease still has
// the given holder and round. Otherwise it returns errLeaseLost.
func (t *term) setLease(ctx context.Context, holder string, round int64) error {
	began := time.Now()
	duration := max(4*t.BarrierInterval, time.Second).Milliseconds()
	changed, err := t.exec(ctx, fmt.Sprintf(
		"UPDATE %s SET term = '%s', round = %d, settled = %d, expires = %s + %d WHERE id = 1 AND term = '%s' AND round = %d",
		t.store.leader(), t.id, t.round+1, t.minRound.Load(), t.store.nowMillis(), duration, holder, round))
	if err != nil {
		return err
	}
	if changed != 1 {
		t.renewalRefused = true
		return errLeaseLost
	}
	t.round++
	t.renewedAt = began
	return nil
}

// exec runs a write that ends in a WHERE clause, and returns how many rows it changed.
func (t *term) exec(ctx context.Context, statement string) (changed int64, err error) {
	err = t.conn.use(ctx, func(ctx context.Context, c *sql.Conn) error {
		result, err := c.ExecContext(ctx, t.store.guardWrite(statement))
		if err == nil {
			changed, err = result.RowsAffected()
		}
		return err
	})
	return changed, err
}

// withGrantSQL adds GRANT statements to a permission error, and returns other errors unchanged.
func (t *term) withGrantSQL(ctx context.Context, cause error) error {
	if cause == nil || !accessDenied.MatchString(cause.Error()) {
		return cause
	}
	var user string
	if err := t.conn.queryRow(ctx, "SELECT current_user", &user); err != nil {
		return cause
	}
	grantee := t.store.grantee(user)
	grants := joinStatements(
		"GRANT SELECT, DELETE ON "+t.store.outbox()+" TO "+grantee,
		"GRANT SELECT, UPDATE ON "+t.store.leader()+" TO "+grantee)
	return source.NewSetupError(grants, "user %s lacks a right: %v", grantee, cause)
}

// Barrier asks Stream to read the catalogue and drain the outbox, and waits until it has.
func (t *term) Barrier(ctx context.Context) (source.BarrierResult, error) {
	reply := make(chan source.BarrierResult, 1)
	select {
	case t.barriers <- reply:
	case <-ctx.Done():
	}
	select {
	case result := <-reply:
		return result, nil
	case <-ctx.Done():
		return source.BarrierResult{}, context.Cause(ctx)
	}
}

// Continues reports whether this term delivers everything after an earlier term's position. The
// position must be from the immediately preceding term, because a leader in between may have lacked
// a rule. The server must not have restarted or failed over since: a commit that is lost that way
// loses its outbox row too, although a loader may have cached its changes.
func (t *term) Continues(position string) bool {
	id, round := parsePosition(position)
	sameServer := len(id) != idLength || strings.HasSuffix(id, t.serverID)
	inRange := max(t.previous.minRound, 1) <= round && round <= t.previous.round
	return sameServer && id == t.previous.term && inRange
}

// position returns "TERM@ROUND". Package follow stores it in Redis with its checkpoint, so the
// format must not change.
func (t *term) position() string { return t.id + "@" + strconv.FormatInt(t.round, 10) }

func parsePosition(position string) (term string, round int64) {
	term, text, _ := strings.Cut(position, "@")
	round, _ = strconv.ParseInt(text, 10, 64)
	return term, round
}

// Writers returns none, because creating a trigger waits for the table's open writers.
func (*term) Writers(context.Context, int) ([]string, error) { return nil, nil }

// Confirm has nothing to discard, because rows are deleted as they are delivered. It saves the
// round for the lease, so that a successor can detect a Redis that has gone back to an older
// checkpoint.
func (t *term) Confirm(position string) {
	_, round := parsePosition(position)
	t.minRound.Store(round)
}

// Resign expires the lease. It ignores a failure, because the lease then runs out by itself.
func (t *term) Resign(ctx context.Context) {
	defer t.conn.release()
	if t.renewalRefused {
		// If the lease still names this term, the database was rolled back and may have lost
		// changes too, so the successor must not continue from any position.
		t.minRound.Store(t.round + 1)
	}
	_, _ = t.exec(ctx, fmt.Sprintf("UPDATE %s SET settled = %d, expires = 0 WHERE id = 1 AND term = '%s'",
		t.store.leader(), t.minRound.Load(), t.id))
}

func (t *term) Close(context.Context) { t.conn.release() }

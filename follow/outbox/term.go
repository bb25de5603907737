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
	ticksPerLease = 4
	shortestLease = time.Second

	// A term's id is random characters, and then the server's id. The terms of commit 81049aa
	// have shorter ids, which are all random.
	randomIDLength = 20
	idLength       = 32
)

var (
	errDeposed   = errors.New("the lease in the database has passed to another leader, was rolled back, or can no longer be written")
	errRestarted = errors.New("the database has restarted or failed over")
	validTerm    = regexp.MustCompile(`^\w*$`)
	denial       = regexp.MustCompile(`permission denied|command denied|SQLSTATE 42501|Error (1044|1142|1143|1227)\b`)
)

// A term is one time as the leader, which a lease in the database decides. The lease counts its
// renewals as rounds, so a database that has lost commits shows that.
type term struct {
	*database
	box      *box
	sink     source.Sink
	serverID string // The term ends if the server's id changes.
	id       string
	previous lease
	barriers chan chan source.Snapshot // Each asks Stream for the next point.
	settled  atomic.Int64              // It is a round. A successor must not continue from a checkpoint before it.

	// While Stream runs, these are its own.
	conn       *connection
	round      int64
	renewedAt  time.Time
	routes     map[string][]*route // The key is any name that an outbox row may give a table.
	ids        idTracker
	rolledBack bool
}

type lease struct {
	term    string
	round   int64
	settled int64
	expired bool
}

func (db *database) Lead(ctx context.Context, sink source.Sink) (source.Term, error) {
	t := &term{database: db, sink: sink, barriers: make(chan chan source.Snapshot)}
	t.conn = &connection{pool: db.db, plan: db.Plan}
	if err := t.begin(ctx); err != nil {
		t.conn.release()
		return nil, err
	}
	return t, nil
}

func (t *term) begin(ctx context.Context) (err error) {
	if t.box, t.serverID, err = t.connect(ctx, t.conn); err != nil {
		return err
	}
	t.id = rand.Text()[:randomIDLength] + t.serverID
	return t.explain(ctx, t.takeLease(ctx))
}

func (t *term) takeLease(ctx context.Context) error {
	last := &t.previous
	query := fmt.Sprintf("SELECT term, round, settled, expires < %s FROM %s WHERE id = 1", t.box.nowMillis(), t.box.leader())
	err := t.conn.use(ctx, func(ctx context.Context, c *sql.Conn) error {
		return c.QueryRowContext(ctx, query).Scan(&last.term, &last.round, &last.settled, &last.expired)
	})
	switch {
	case errors.Is(err, sql.ErrNoRows) || err == nil && !validTerm.MatchString(last.term):
		repair := script("DELETE FROM "+t.box.leader(), "INSERT INTO "+t.box.leader()+" "+firstLease)
		return source.NewSetupError(repair, "table %s has lost its row, or row security hides it", t.box.leader())
	case err != nil:
		return err
	case !last.expired && last.term != t.lastTerm:
		return source.ErrTaken
	}
	t.lastTerm = t.id
	err = t.setLease(ctx, last.term, last.round)
	if errors.Is(err, errDeposed) {
		return source.ErrTaken
	}
	return err
}

// renew starts the term's next round.
func (t *term) renew(ctx context.Context) error {
	err := t.setLease(ctx, t.id, t.round)
	if errors.Is(err, errDeposed) {
		// If the lease is still this term's, it was rolled back, and changes may have been too.
		// Resign then tells the successor not to continue from any checkpoint.
		t.rolledBack = true
	}
	return err
}

// setLease starts the term's next round, if the lease is as expected.
func (t *term) setLease(ctx context.Context, holder string, round int64) error {
	began := time.Now()
	length := max(ticksPerLease*t.BarrierInterval, shortestLease).Milliseconds()
	changed, err := t.exec(ctx, fmt.Sprintf(
		"UPDATE %s SET term = '%s', round = %d, settled = %d, expires = %s + %d WHERE id = 1 AND term = '%s' AND round = %d",
		t.box.leader(), t.id, t.round+1, t.settled.Load(), t.box.nowMillis(), length, holder, round))
	if err != nil {
		return err
	}
	if changed != 1 {
		return errDeposed
	}
	t.round++
	t.renewedAt = began
	return nil
}

// exec runs a statement that ends in a WHERE clause, and returns how many rows it has changed.
func (t *term) exec(ctx context.Context, statement string) (changed int64, err error) {
	err = t.conn.use(ctx, func(ctx context.Context, c *sql.Conn) error {
		result, err := c.ExecContext(ctx, t.box.safely(statement))
		if err == nil {
			changed, err = result.RowsAffected()
		}
		return err
	})
	return changed, err
}

// checkServer fails if the term's server is no longer the primary. A proxy can change servers
// without breaking the connection.
func (t *term) checkServer(ctx context.Context) error {
	return t.conn.use(ctx, func(ctx context.Context, c *sql.Conn) error {
		serverID, err := t.box.identify(ctx, c)
		if err == nil && serverID != t.serverID {
			return errRestarted
		}
		return err
	})
}

// explain gives a refusal the SQL that mends it.
func (t *term) explain(ctx context.Context, refusal error) error {
	if refusal == nil || !denial.MatchString(refusal.Error()) {
		return refusal
	}
	var user string
	err := t.conn.use(ctx, func(ctx context.Context, c *sql.Conn) error {
		return c.QueryRowContext(ctx, "SELECT current_user").Scan(&user)
	})
	if err != nil {
		return refusal
	}
	grantee := t.box.grantee(user)
	grants := script(
		"GRANT SELECT, DELETE ON "+t.box.outbox()+" TO "+grantee,
		"GRANT SELECT, UPDATE ON "+t.box.leader()+" TO "+grantee)
	return source.NewSetupError(grants, "user %s lacks a right: %v", grantee, refusal)
}

func (t *term) Barrier(ctx context.Context) (source.Snapshot, error) {
	reached := make(chan source.Snapshot, 1)
	for barriers := t.barriers; ; {
		select {
		case barriers <- reached:
			barriers = nil
		case point := <-reached:
			return point, nil
		case <-ctx.Done():
			return source.Snapshot{}, context.Cause(ctx)
		}
	}
}

// Continues needs the position to be of the term just before, since a leader in between may have
// lacked a rule. The server must not have restarted or failed over since then, either. A commit
// that is lost that way takes its outbox row along, and a loader may have cached it all the same.
func (t *term) Continues(position string) bool {
	id, round := parsePosition(position)
	sameServer := len(id) != idLength || strings.HasSuffix(id, t.serverID)
	return sameServer && round > 0 && id == t.previous.term && t.previous.settled <= round && round <= t.previous.round
}

func (t *term) position() string { return t.id + "@" + strconv.FormatInt(t.round, 10) }

func parsePosition(position string) (term string, round int64) {
	term, text, _ := strings.Cut(position, "@")
	round, _ = strconv.ParseInt(text, 10, 64)
	return term, round
}

// Writers finds none, as making a trigger waits for a table's writers.
func (*term) Writers(context.Context, int) ([]string, error) { return nil, nil }

// Confirm only takes note for the lease, as a row is deleted once it is delivered. A successor so
// notices a Redis that has gone back to an older checkpoint.
func (t *term) Confirm(position string) {
	_, round := parsePosition(position)
	t.settled.Store(round)
}

// Resign ignores a failure, since the lease then runs out.
func (t *term) Resign(ctx context.Context) {
	defer t.conn.release()
	if t.rolledBack {
		t.settled.Store(t.round + 1)
	}
	_, _ = t.exec(ctx, fmt.Sprintf("UPDATE %s SET settled = %d, expires = 0 WHERE id = 1 AND term = '%s'", t.box.leader(), t.settled.Load(), t.id))
}

func (t *term) Close(context.Context) { t.conn.release() }

package postgres

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/corral/corral/follow/internal/pgsql"
	"github.com/corral/corral/follow/internal/source"
	"github.com/corral/corral/internal/base/safecall"
)

func (t *term) openStream(ctx context.Context) (err error) {
	t.asciiOnly = t.streamsASCIIOnly()
	t.stream, err = t.connectForReplication(ctx)
	return err
}

// startStream starts replication from the term's slot, and notes where the stream begins.
func (t *term) startStream(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, t.IdleTimeout)
	defer cancel()
	system, err := pglogrepl.IdentifySystem(ctx, t.stream)
	if err != nil {
		return err
	}
	t.timeline = fmt.Sprintf("%s.%d@", system.SystemID, system.Timeline)

	options := []string{"proto_version '1'", "messages 'true'", "publication_names " + pgsql.Literal(pgsql.Name(t.Name))}
	err = pglogrepl.StartReplication(ctx, t.stream, pgsql.Name(t.slot), 0, pglogrepl.StartReplicationOptions{PluginArgs: options})
	if hasCode(err, objectInUse) {
		return source.ErrTaken
	} else if err != nil {
		return err
	}

	// The stream holds the slot at this point, so nobody else can move its position.
	const query = "SELECT confirmed_flush_lsn::text FROM pg_replication_slots WHERE slot_name = $1::text::name"
	if err := t.queryRow(ctx, query, []any{t.slot}, &t.start); err != nil {
		return err
	}
	t.confirmed.Store(uint64(t.start))
	return nil
}

// read decodes the stream, and queues its commits for deliver. It reports its progress to the
// server every BarrierInterval, and fails if the stream stays silent for IdleTimeout.
func (t *term) read(ctx context.Context, commits *queue) (err error) {
	defer safecall.Recover(&err) // pglogrepl panics on a message whose lengths are wrong.

	// Deadlines interrupt ReceiveMessage, because a context would cost a goroutine per message.
	socket := t.stream.Conn()
	stop := context.AfterFunc(ctx, func() { _ = socket.SetReadDeadline(time.Now()) })
	defer stop()

	d := decoder{term: t, relations: make(map[uint32]*relation), lastMarker: t.start}
	lastActive := time.Now()
	var nextReport time.Time
	for ctx.Err() == nil {
		if now := time.Now(); !now.Before(nextReport) {
			nextReport = now.Add(t.BarrierInterval)
			if err := errors.Join(t.reportProgress(true), socket.SetReadDeadline(nextReport)); err != nil {
				return err
			}
			continue // Check ctx again: the new deadline may have replaced the one that its end set.
		}

		message, err := t.stream.ReceiveMessage(context.Background())
		if errors.Is(err, os.ErrDeadlineExceeded) {
			if time.Since(lastActive) > t.IdleTimeout/2 && t.senderIsBusy(ctx) {
				lastActive = time.Now()
			}
			if time.Since(lastActive) > t.IdleTimeout {
				return fmt.Errorf("the replication stream has been silent for %v", t.IdleTimeout)
			}
			continue
		} else if err != nil {
			return fmt.Errorf("the replication stream broke: %w", err)
		}

		c, err := d.handle(message)
		if c != nil {
			err = t.enqueue(ctx, commits, c)
		}
		if err != nil {
			return err
		}
		lastActive = time.Now()
	}
	return context.Cause(ctx)
}

// senderIsBusy reports whether a silent WAL sender is working, rather than cut off. Before version
// 16 a sender sends nothing while it skips the rows of a rewritten table, which can take any length
// of time. The server does not time the leader out meanwhile, because it reads the pending progress
// reports first.
func (t *term) senderIsBusy(ctx context.Context) bool {
	const query = `SELECT EXISTS (
		SELECT FROM pg_replication_slots JOIN pg_stat_activity ON pid = active_pid
		WHERE slot_name = $1::text::name AND state = 'active'
			AND coalesce(wait_event_type, '') NOT IN ('Client', 'Activity'))`
	var busy bool
	err := t.queryRow(ctx, query, []any{t.slot}, &busy)
	return err == nil && busy
}

// reportProgress sends the confirmed position to the server. It also serves as the heartbeat that
// wal_sender_timeout requires.
func (t *term) reportProgress(wantReply bool) error {
	if err := t.stream.Conn().SetWriteDeadline(time.Now().Add(t.IdleTimeout)); err != nil {
		return err
	}
	update := pglogrepl.StandbyStatusUpdate{WALWritePosition: pglogrepl.LSN(t.confirmed.Load()), ReplyRequested: wantReply}
	return pglogrepl.SendStandbyStatusUpdate(context.Background(), t.stream, update)
}

// handle passes the pgoutput message within a protocol message to decode, and returns its result.
func (d *decoder) handle(message pgproto3.BackendMessage) (*commit, error) {
	switch m := message.(type) {
	case *pgproto3.ErrorResponse:
		return nil, fmt.Errorf("the replication stream broke: %w", pgconn.ErrorResponseToPgError(m))
	case *pgproto3.CopyDone, *pgproto3.CommandComplete:
		return nil, errors.New("the database has ended the replication stream")
	case *pgproto3.CopyData:
		if m.Data[0] != pglogrepl.XLogDataByteID {
			break
		}
		data, err := pglogrepl.ParseXLogData(m.Data[1:])
		if err != nil {
			return nil, err
		}
		change, err := pglogrepl.Parse(data.WALData)
		if err != nil {
			return nil, err
		}
		return d.decode(change), nil
	}
	return nil, nil
}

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

	"github.com/corral/corral/internal/base/safecall"
)

// read takes the stream's transactions, and keeps the server told of its progress.
func (t *term) read(ctx context.Context, commits *queue) (err error) {
	defer safecall.Recover(&err) // pglogrepl trusts the lengths in a message
	socket := t.stream.Conn()
	defer context.AfterFunc(ctx, func() { _ = socket.SetReadDeadline(time.Now()) })()
	d := decoder{term: t, relations: make(map[uint32]*relation), lastMarker: t.start}
	for heardAt, reportAt := time.Now(), (time.Time{}); ctx.Err() == nil; {
		if now := time.Now(); !now.Before(reportAt) {
			reportAt = now.Add(t.BarrierInterval)
			if err := errors.Join(t.reportProgress(true), socket.SetReadDeadline(reportAt)); err != nil {
				return err
			}
			continue // ctx may have ended, and its deadline been undone
		}
		message, err := t.stream.ReceiveMessage(context.Background()) // a context would cost a goroutine for each
		if errors.Is(err, os.ErrDeadlineExceeded) {
			if time.Since(heardAt) > t.IdleTimeout/2 && t.senderIsBusy(ctx) {
				heardAt = time.Now()
			}
			if time.Since(heardAt) > t.IdleTimeout {
				return fmt.Errorf("the replication stream has been silent for %v", t.IdleTimeout)
			}
			continue
		} else if err != nil {
			return fmt.Errorf("the replication stream broke: %w", err)
		}
		c, err := d.take(message)
		for c != nil && err == nil && ctx.Err() == nil && !commits.put(ctx, c, t.BarrierInterval) {
			err = t.reportProgress(false)
		}
		if err != nil {
			return err
		}
		heardAt = time.Now()
	}
	return context.Cause(ctx)
}

// senderIsBusy tells a WAL sender that is at work from one that is cut off. Before version 16 it
// sends nothing while it skips the rows of a rewritten table, which can take any length of time.
// The server does not time the leader out meanwhile, since it first reads the reports that wait.
func (t *term) senderIsBusy(ctx context.Context) bool {
	const query = `SELECT EXISTS (
		SELECT FROM pg_replication_slots JOIN pg_stat_activity ON pid = active_pid
		WHERE slot_name = $1::text::name AND state = 'active'
			AND coalesce(wait_event_type, '') NOT IN ('Client', 'Activity'))`
	var busy bool
	err := t.scan(ctx, query, []any{t.slot}, &busy)
	return err == nil && busy
}

// reportProgress is also what keeps the server from taking the leader for gone.
func (t *term) reportProgress(wantReply bool) error {
	if err := t.stream.Conn().SetWriteDeadline(time.Now().Add(t.IdleTimeout)); err != nil {
		return err
	}
	update := pglogrepl.StandbyStatusUpdate{WALWritePosition: pglogrepl.LSN(t.confirmed.Load()), ReplyRequested: wantReply}
	return pglogrepl.SendStandbyStatusUpdate(context.Background(), t.stream, update)
}

// take returns the transaction that a message ends, if that matters.
func (d *decoder) take(message pgproto3.BackendMessage) (*commit, error) {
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

package binlog

import (
	"context"
	"fmt"

	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/google/uuid"

	"github.com/corral/corral/follow/binlog/internal/statement"
	"github.com/corral/corral/follow/internal/source"
)

// A reader groups the events of a dump into transactions, and queues their commits.
type reader struct {
	*term
	queue     *queue
	tx        transaction
	undecoded map[*replication.RowsEvent]encodedRows
}

// A transaction is what has been read of the present transaction. The log has one at a time.
type transaction struct {
	commit
	isOpen bool // The transaction's GTID event has been read.
	// hasEnd means that a commit event will end the transaction, which is otherwise one statement.
	hasEnd      bool
	groupID     uint64                // groupID is shared by the transactions that MariaDB commits together.
	preparedXID string                // preparedXID is the identifier from the statement XA END.
	ddl         []statement.Statement // These statements have created or changed tables.
}

// read handles the dump's events until that fails or ctx ends.
func (t *term) read(ctx context.Context, commits *queue) error {
	stop := context.AfterFunc(ctx, t.dump.interrupt)
	defer stop()
	r := &reader{term: t, queue: commits, undecoded: make(map[*replication.RowsEvent]encodedRows)}
	t.dump.parser.SetRowsEventDecodeFunc(r.decodeHeader)
	for {
		event, err := t.dump.next()
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err == nil {
			err = r.handle(ctx, event)
		}
		if err != nil {
			return err
		}
	}
}

func (r *reader) handle(ctx context.Context, event *replication.BinlogEvent) error {
	switch e := event.Event.(type) {
	case *replication.HeartbeatEvent:
	case *replication.RotateEvent: // A position in the new file is of use only after its header.
	case *replication.FormatDescriptionEvent:
		r.resumed.verify(r.dump.at)
		return r.passOver(ctx)

	case *replication.GTIDEvent:
		return r.beginOnMySQL(e)
	case *replication.GtidTaggedLogEvent:
		return r.beginOnMySQL(&e.GTIDEvent)
	case *replication.MariadbGTIDEvent:
		r.tx.isOpen = true
		r.tx.hasEnd = !e.IsStandalone()
		r.tx.groupID = e.CommitID

	case *replication.RowsEvent:
		r.handleRows(e, event.Header.EventType)
	case *replication.QueryEvent:
		return r.handleStatement(ctx, statement.Parse(string(e.Query), string(e.Schema), r.server.isMariaDB))
	case *replication.TransactionPayloadEvent:
		return r.handleCompressed(ctx, e)
	case *replication.XIDEvent:
		if r.server.isMariaDB {
			r.snapshots.noteGroupMember(r.dump.at, r.tx.groupID)
		}
		return r.finish(ctx)
	default:
		return r.handleOther(ctx, event)
	}
	return nil
}

func (r *reader) beginOnMySQL(e *replication.GTIDEvent) error {
	if e.GNO == 0 {
		return fmt.Errorf("%w: it has a transaction from when gtid_mode was not ON", errUnreadable)
	}
	r.tx.isOpen = true
	r.tx.gtid = gtid{gtidSource{uuid.UUID(e.SID), e.Tag.String()}, e.GNO}
	return nil
}

// handleCompressed handles a whole transaction that MySQL has packed into one event.
func (r *reader) handleCompressed(ctx context.Context, e *replication.TransactionPayloadEvent) error {
	if len(e.Events) == 0 {
		r.changeEverything("a compressed transaction is too large to unpack")
		return r.finish(ctx)
	}
	for _, inner := range e.Events {
		if err := r.handle(ctx, inner); err != nil {
			return err
		}
	}
	return nil
}

// handleOther handles the events whose contents do not matter, or that go-mysql does not decode.
func (r *reader) handleOther(ctx context.Context, event *replication.BinlogEvent) error {
	switch event.Header.EventType {
	case replication.XA_PREPARE_LOG_EVENT:
		return r.prepareXA(ctx, event)
	case replication.EXECUTE_LOAD_QUERY_EVENT:
		return r.handleStatement(ctx, statement.Statement{Kind: statement.Unknown})

	case replication.TABLE_MAP_EVENT, replication.STOP_EVENT, replication.PREVIOUS_GTIDS_EVENT,
		replication.INTVAR_EVENT, replication.RAND_EVENT, replication.USER_VAR_EVENT,
		replication.BEGIN_LOAD_QUERY_EVENT, replication.APPEND_BLOCK_EVENT, replication.DELETE_FILE_EVENT,
		replication.ROWS_QUERY_EVENT, replication.TRANSACTION_CONTEXT_EVENT, replication.VIEW_CHANGE_EVENT,
		replication.MARIADB_ANNOTATE_ROWS_EVENT, replication.MARIADB_BINLOG_CHECKPOINT_EVENT,
		replication.MARIADB_GTID_LIST_EVENT, replication.MARIADB_START_ENCRYPTION_EVENT:
		return r.passOver(ctx)
	}
	if event.Header.Flags&replication.LOG_EVENT_IGNORABLE_F != 0 {
		return r.passOver(ctx)
	}

	// This is an event from a later version, or an incident, which says that changes are missing.
	r.changeEverything("the log has an event of type " + event.Header.EventType.String())
	return r.endStatement(ctx)
}

// passOver counts an event that changes nothing as delivered, unless it is within a transaction.
func (r *reader) passOver(ctx context.Context) error {
	if r.tx.isOpen {
		return nil
	}
	return r.finish(ctx)
}

// endStatement ends the transaction if it is a single statement.
func (r *reader) endStatement(ctx context.Context) error {
	if r.tx.hasEnd {
		return nil
	}
	return r.finish(ctx)
}

// finish ends the transaction, and queues its commit.
func (r *reader) finish(ctx context.Context) error {
	r.tx.end = r.dump.at
	if r.tx.isOpen && r.server.isMariaDB {
		r.snapshots.noteTransaction(r.tx.end)
	}
	if err := r.applyDDL(ctx); err != nil {
		return err
	}
	err := r.queue.add(ctx, &r.tx.commit)
	r.tx = transaction{}
	return err
}

// changes returns the transaction's Changes. Most transactions of a shared server need none.
func (r *reader) changes() source.Changes {
	if r.tx.changes == nil {
		r.tx.changes = r.sink.Begin()
	}
	return r.tx.changes
}

// changeEverything makes the transaction clear every cache.
func (r *reader) changeEverything(reason string) {
	r.warnOnce("corral: every followed cache is cleared, as the binary log does not say which rows have changed", "reason", reason)
	for table := range r.Tables {
		r.changes().Table(table)
	}
}

package binlog

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	protocol "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/go-sql-driver/mysql"

	"github.com/corral/corral/follow/internal/source"
	"github.com/corral/corral/internal/base/safecall"
)

// maxPayloadBytes limits the size of a compressed transaction, which is unpacked in memory. A
// larger one clears every cache.
const maxPayloadBytes = 64 << 20

var (
	errUnreadable  = errors.New("the binary log cannot be read")
	errOtherServer = errors.New("the leader's two connections have reached different servers")
)

// A dump is a connection on which the server sends the events of its log.
//
// It does without go-mysql's BinlogSyncer, which registers as a replica and, when it closes,
// kills a connection by its number. After a failover that connection may be somebody else's. A dump
// never asks for semi-synchronous replication, so no commit waits for it or counts on it.
type dump struct {
	socket net.Conn
	conn   *client.Conn
	parser *replication.BinlogParser
	at     position // at is the end of the last event.
}

// openDump asks c's server for its log from a position on, and reads the header of the first file.
func (c *controlConn) openDump(ctx context.Context, from position) (*dump, error) {
	ctx, cancel := context.WithTimeout(ctx, c.IdleTimeout)
	defer cancel()
	config, err := c.configure(ctx)
	if err != nil {
		return nil, err
	}
	if config.AllowFallbackToPlaintext && !c.server.isEncrypted {
		config.TLS = nil
	}
	if config.ServerPubKey != "" && config.TLS == nil && config.Net != "unix" {
		return nil, source.NewSetupError("", "the connection that reads the binary log cannot use the DSN's serverPubKey: set tls instead")
	}
	socket, err := config.DialFunc(ctx, config.Net, config.Addr)
	if err != nil {
		return nil, fmt.Errorf("connecting to the database: %w", err)
	}
	d := &dump{socket: socket, parser: newParser(c.server.isMariaDB), at: from}
	stop := context.AfterFunc(ctx, d.interrupt)

	err = d.logIn(config, c.IdleTimeout)
	if err == nil {
		err = d.request(c)
	}
	if !stop() {
		err = fmt.Errorf("asking for the binary log: %w", context.Cause(ctx))
	}
	if dumpRefused(err, privilegeDenied) {
		err = c.missingPrivilege("REPLICATION SLAVE")
	}
	if err != nil {
		d.close()
		return nil, err
	}
	return d, nil
}

// openDumpAtEnd is like openDump, from where the log ends now.
func (c *controlConn) openDumpAtEnd(ctx context.Context) (*dump, error) {
	status, err := c.readLogStatus(ctx)
	if err != nil {
		return nil, err
	}
	return c.openDump(ctx, status.end)
}

// dumpRefused is like hasNumber, for the errors of go-mysql.
func dumpRefused(err error, number uint16) bool {
	refusal, ok := errors.AsType[*protocol.MyError](err)
	return ok && refusal.Code == number
}

// logIn turns the socket into a session.
func (d *dump) logIn(config *mysql.Config, idleTimeout time.Duration) (err error) {
	defer safecall.Recover(&err) // go-mysql panics on the greetings of some other programs.
	socket := guardedSocket{Conn: d.socket, idleTimeout: idleTimeout}
	if !config.AllowCleartextPasswords && config.Net != "unix" { // MySQL counts a Unix socket as safe.
		socket.secret = config.Passwd
	}
	dial := func(context.Context, string, string) (net.Conn, error) { return socket, nil }
	configure := func(conn *client.Conn) error {
		conn.SetTLSConfig(config.TLS)
		return conn.SetCollation("utf8mb4_general_ci") // MariaDB lacks go-mysql's default.
	}
	d.conn, err = client.ConnectWithDialer(context.Background(), config.Net, config.Addr, config.User, config.Passwd, "", dial, configure)
	if err != nil {
		return fmt.Errorf("connecting to the database: %w", err)
	}
	return nil
}

func newParser(isMariaDB bool) *replication.BinlogParser {
	parser := replication.NewBinlogParser()
	if isMariaDB {
		parser.SetFlavor(protocol.MariaDBFlavor)
	}
	parser.SetTimestampStringLocation(time.UTC)
	parser.SetRenderJSONAsMySQLText(true)
	parser.SetPayloadDecoderConcurrency(1)
	// The optional metadata depends on the server's settings, so the catalogue is used instead.
	parser.SetTableMapOptionalMetaDecodeFunc(func([]byte) error { return nil })
	return parser
}

// request starts the dump. The server reports a bad position or a missing privilege only in place
// of the first events, so request reads those.
func (d *dump) request(c *controlConn) error {
	result, err := d.conn.Execute(c.server.identityQuery())
	if err != nil {
		return err
	}
	if identity, _ := result.GetString(0, 0); identity != c.server.identity {
		return errOtherServer
	}

	// These variables say that the reader knows of checksums and of MariaDB's GTID events, and ask
	// for a heartbeat whenever the log is quiet. MySQL has renamed "master" to "source".
	const variables = `SET @master_binlog_checksum = 'NONE', @source_binlog_checksum = 'NONE', @mariadb_slave_capability = 4,
		@master_heartbeat_period = %d, @source_heartbeat_period = %[1]d`
	if _, err := d.conn.Execute(fmt.Sprintf(variables, c.BarrierInterval.Nanoseconds())); err != nil {
		return err
	}

	const noFlags = 0
	packet := append(make([]byte, packetHeaderSize), protocol.COM_BINLOG_DUMP) // WritePacket fills in the header.
	packet = binary.LittleEndian.AppendUint32(packet, uint32(d.at.offset))
	packet = binary.LittleEndian.AppendUint16(packet, noFlags)
	packet = binary.LittleEndian.AppendUint32(packet, c.serverID)
	d.conn.ResetSequence()
	if err := d.conn.WritePacket(append(packet, d.at.file...)); err != nil {
		return err
	}
	for {
		event, err := d.next()
		if err != nil || event.Header.EventType == replication.FORMAT_DESCRIPTION_EVENT {
			return err
		}
	}
}

// next returns the next event, and moves d.at to its end.
func (d *dump) next() (*replication.BinlogEvent, error) {
	packet, err := d.conn.ReadPacket()
	switch {
	case err != nil:
		return nil, fmt.Errorf("the connection that reads the binary log is lost: %w", err)
	case len(packet) > 0 && packet[0] == protocol.ERR_HEADER:
		err := d.conn.HandleErrorPacket(packet)
		if dumpRefused(err, protocol.ER_MASTER_FATAL_ERROR_READING_BINLOG) {
			return nil, fmt.Errorf("%w: %w", errUnreadable, err)
		}
		return nil, fmt.Errorf("the server has stopped sending the binary log: %w", err)
	case len(packet) == 0 || packet[0] != protocol.OK_HEADER:
		return nil, errors.New("the server has stopped sending the binary log")
	}

	event, err := d.parse(packet[1:])
	if err == nil {
		err = d.advance(event)
	}
	if err != nil {
		return nil, fmt.Errorf("%w after offset %d of %s: %w", errUnreadable, d.at.offset, d.at.file, err)
	}
	return event, nil
}

// parse decodes an event. A compressed transaction that is too large is left with no inner events.
func (d *dump) parse(data []byte) (_ *replication.BinlogEvent, err error) {
	defer safecall.Recover(&err) // go-mysql panics on an event whose lengths are wrong.
	header := new(replication.EventHeader)
	if err := header.Decode(data); err != nil {
		return nil, err
	}
	if header.EventType == replication.TRANSACTION_PAYLOAD_EVENT && unpackedSize(data[replication.EventHeaderSize:]) > maxPayloadBytes {
		return &replication.BinlogEvent{Header: header, Event: new(replication.TransactionPayloadEvent)}, nil
	}
	return d.parser.Parse(data)
}

// unpackedSize reads the size of a compressed transaction from the fields that begin its event.
// Each field is a type, a length and a value.
func unpackedSize(body []byte) uint64 {
	nextNumber := func() uint64 {
		n, _, size := protocol.LengthEncodedInt(body)
		body = body[size:]
		return n
	}
	for field := nextNumber(); field != replication.OTW_PAYLOAD_HEADER_END_MARK; field = nextNumber() {
		length := nextNumber()
		if field == replication.OTW_PAYLOAD_UNCOMPRESSED_SIZE_FIELD {
			return nextNumber()
		}
		body = body[length:]
	}
	return 0
}

// advance moves d.at past an event.
func (d *dump) advance(event *replication.BinlogEvent) (err error) {
	switch e := event.Event.(type) {
	case *replication.HeartbeatEvent:
		return nil
	case *replication.RotateEvent:
		d.at, err = newPosition(string(e.NextLogName), e.Position)
		return err
	case *replication.FormatDescriptionEvent:
		d.at.created = event.Header.Timestamp
	}

	// LogPos is where the event ends, in 32 bits, though a large transaction can take a file past
	// 4 GiB. It is 0 in the events that a dump repeats from the start of a file, except in the one
	// that starts encryption. From MariaDB 11.4 on it is also 0 within a transaction.
	end := event.Header.LogPos
	isRepeated := event.Header.EventType == replication.MARIADB_START_ENCRYPTION_EVENT && uint64(end) <= d.at.offset
	if end != 0 && !isRepeated {
		d.at.offset += uint64(end - uint32(d.at.offset))
	}
	return nil
}

// interrupt makes next fail. It may be called from any goroutine.
func (d *dump) interrupt() { _ = d.socket.Close() }

// close ends the dump. The server notices that when it next sends a heartbeat.
func (d *dump) close() {
	d.interrupt()
	d.parser.Close()
}

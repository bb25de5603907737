package binlog

import (
	"encoding/binary"
	"testing"

	"github.com/go-mysql-org/go-mysql/replication"
)

// No test writes a log of over 4 GiB, so these events are made up.
func TestOffsetsPassFourGiB(t *testing.T) {
	d := &dump{at: position{offset: 1<<32 - 100}}
	for _, c := range []struct {
		eventType replication.EventType
		logPos    uint32
		want      uint64
	}{
		{replication.TABLE_MAP_EVENT, 1<<32 - 50, 1<<32 - 50},
		{replication.WRITE_ROWS_EVENTv1, 0, 1<<32 - 50},
		{replication.MARIADB_START_ENCRYPTION_EVENT, 296, 1<<32 - 50},
		{replication.XID_EVENT, 30, 1<<32 + 30},
	} {
		header := &replication.EventHeader{EventType: c.eventType, LogPos: c.logPos}
		equal(t, "the error", d.advance(&replication.BinlogEvent{Header: header}), nil)
		equal(t, "the offset after "+c.eventType.String(), d.at.offset, c.want)
	}
}

func TestHugeCompressedTransactionIsNotUnpacked(t *testing.T) {
	event := func(unpackedBytes uint64) []byte {
		data := make([]byte, replication.EventHeaderSize)
		data = append(data, replication.OTW_PAYLOAD_COMPRESSION_TYPE_FIELD, 1, replication.ZSTD)
		data = append(data, replication.OTW_PAYLOAD_UNCOMPRESSED_SIZE_FIELD, 9, 0xfe)
		data = binary.LittleEndian.AppendUint64(data, unpackedBytes)
		data = append(data, replication.OTW_PAYLOAD_HEADER_END_MARK)
		data = append(data, "these bytes cannot be unpacked"...)
		data[4] = byte(replication.TRANSACTION_PAYLOAD_EVENT)
		binary.LittleEndian.PutUint32(data[9:], uint32(len(data)))
		return data
	}
	d := &dump{parser: newParser(false)}
	_, err := d.parse(event(maxPayloadBytes))
	equal(t, "an event within the limit is given to the library", err != nil, true)

	parsed, err := d.parse(event(maxPayloadBytes + 1))
	equal(t, "the error", err, nil)
	equal(t, "inner events", len(parsed.Event.(*replication.TransactionPayloadEvent).Events), 0)
}

package binlog

import (
	"errors"
	"net"
	"time"
)

// packetHeaderSize is the size of the length and the sequence number that begin each packet.
const packetHeaderSize = 4

var errCleartext = errors.New("the server asks for the password in clear text, which the DSN's allowCleartextPasswords does not allow")

// A guardedSocket adds two guards that go-mysql lacks to the socket of a dump.
type guardedSocket struct {
	net.Conn
	idleTimeout time.Duration
	secret      string // secret is a password that must not be sent as it is, or "".
}

// Read fails once it has received nothing for too long. A deadline for a whole event would not do,
// since an event may have a gigabyte.
func (s guardedSocket) Read(b []byte) (int, error) {
	if err := s.SetReadDeadline(time.Now().Add(s.idleTimeout)); err != nil {
		return 0, err
	}
	return s.Conn.Read(b)
}

// Write refuses the packet with which go-mysql would give the password to any server that asks.
func (s guardedSocket) Write(packet []byte) (int, error) {
	if s.secret != "" && len(packet) > packetHeaderSize && string(packet[packetHeaderSize:]) == s.secret+"\x00" {
		return 0, errCleartext
	}
	return s.Conn.Write(packet)
}

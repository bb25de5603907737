package faultnet

import (
	"errors"
	"net"
	"syscall"
	"testing"
)

// A client dials in the background. If such a connection outlived a Reset, a test's outage would
// have a hole in it.
func TestResetRefusesADialThatIsUnderWay(t *testing.T) {
	server, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	n, err := New()
	if err != nil {
		t.Fatal(err)
	}
	defer n.Close()

	// Dial needs this mutex after it has reached the server, so it stops there.
	n.accepting.Lock()
	dialed := make(chan error)
	go func() {
		_, err := n.Dial(t.Context(), "tcp", server.Addr().String())
		dialed <- err
	}()
	accepted, err := server.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer accepted.Close()
	n.Reset(All)
	n.accepting.Unlock()

	if err := <-dialed; !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("Dial returned %v, want a refused connection", err)
	}
}

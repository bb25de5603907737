package faultnet

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
)

// A Front stands before a server and rewrites commands, to imitate another product.
type Front struct {
	net.Listener
	pumps sync.WaitGroup

	mu    sync.Mutex
	conns []net.Conn
}

// Refusal is a command that makes a server reply with an error, in its turn.
func Refusal(text string) []string {
	return []string{"eval", "return redis.error_reply(ARGV[1])", "1", "refusal", text}
}

// NewFront listens on a free loopback port. rewrite gets each command with its name in lower
// case, and returns the one that the server at addr gets, or nil to hang up.
func NewFront(addr string, rewrite func(args []string) []string) (*Front, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	f := &Front{Listener: listener}
	f.pumps.Go(func() {
		for client, err := f.Accept(); err == nil; client, err = f.Accept() {
			f.mu.Lock()
			f.conns = append(f.conns, client)
			f.mu.Unlock()
			f.pumps.Go(func() { f.relay(client, addr, rewrite) })
		}
	})
	return f, nil
}

func (f *Front) relay(client net.Conn, addr string, rewrite func([]string) []string) {
	defer client.Close()
	server, err := net.Dial("tcp", addr)
	if err != nil {
		return
	}
	defer server.Close()
	f.pumps.Go(func() {
		defer client.Close()
		_, _ = io.Copy(client, server)
	})
	for in, out := bufio.NewReader(client), bufio.NewWriter(server); ; {
		_, args, err := ReadFrame(in, nil, nil)
		if err != nil || len(args) == 0 {
			return
		}
		args[0] = strings.ToLower(args[0])
		if args = rewrite(args); args == nil {
			return
		}
		fmt.Fprintf(out, "*%d\r\n", len(args))
		for _, arg := range args {
			fmt.Fprintf(out, "$%d\r\n%s\r\n", len(arg), arg)
		}
		if in.Buffered() == 0 && out.Flush() != nil {
			return
		}
	}
}

// Stop ends the Front and its connections.
func (f *Front) Stop() {
	_ = f.Close()
	f.mu.Lock()
	for _, conn := range f.conns {
		_ = conn.Close()
	}
	f.mu.Unlock()
	f.pumps.Wait()
}

package faultnet

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
)

// A Proxy is a proxy that rewrites commands, so that a Redis server imitates another product.
type Proxy struct {
	net.Listener
	pumps sync.WaitGroup

	mu    sync.Mutex
	conns []net.Conn
}

// Refusal returns a command that makes the server reply with the error text. Since the server sends
// the error, it keeps its position among the replies of a pipeline.
func Refusal(text string) []string {
	return []string{"eval", "return redis.error_reply(ARGV[1])", "1", "refusal", text}
}

// NewProxy listens on a free loopback port. It calls rewrite with each command, whose name is in
// lower case, and sends the result to the server at addr. A nil result closes the connection.
func NewProxy(addr string, rewrite func(args []string) []string) (*Proxy, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	f := &Proxy{Listener: listener}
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

func (f *Proxy) relay(client net.Conn, addr string, rewrite func([]string) []string) {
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
	in := bufio.NewReader(client)
	out := bufio.NewWriter(server)
	for {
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

// Stop ends the Proxy and its connections.
func (f *Proxy) Stop() {
	_ = f.Close()
	f.mu.Lock()
	for _, conn := range f.conns {
		_ = conn.Close()
	}
	f.mu.Unlock()
	f.pumps.Wait()
}

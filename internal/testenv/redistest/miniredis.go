package redistest

import (
	"net"
	"sync"

	"github.com/corral/corral/internal/redisx/embedded"
)

// startMiniredis serves the same miniredis that cachetest uses, on a free loopback port.
func startMiniredis() (addr string, stop func(), err error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", nil, err
	}
	server := embedded.NewServer()
	var accepting sync.WaitGroup
	accepting.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			server.ServeConn(conn)
		}
	})
	stop = func() {
		_ = listener.Close()
		accepting.Wait()
		server.Close()
	}
	return listener.Addr().String(), stop, nil
}

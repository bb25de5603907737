package db

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/rpc"
	"sync"
	"time"

	"github.com/corral/corral/bench/internal/row"
	"github.com/corral/corral/internal/testenv/child"
)

// simulated is a database that serves queries on a loopback port. Each query waits for a free
// connection in the pool, and holds it for the latency. The query's deadline or cancellation ends
// both the wait and the query at once, at no cost.
type simulated struct {
	cfg      Config
	listener net.Listener
	pool     chan struct{}

	mu      sync.Mutex
	drained time.Time
	log     []Query
	begun   int
	// cancels has a channel for each query, by its ID, which is closed to cancel the query.
	cancels map[uint64]chan struct{}
}

func openSimulated(cfg Config) (Database, error) {
	s := &simulated{cfg: cfg, pool: make(chan struct{}, cfg.Pool), drained: time.Now(), cancels: make(map[uint64]chan struct{})}
	server := rpc.NewServer()
	err := server.RegisterName("db", s)
	if err != nil {
		return nil, err
	}
	if s.listener, err = net.Listen("tcp", child.Loopback(0)); err != nil {
		return nil, err
	}
	go func() {
		for {
			conn, err := s.listener.Accept()
			if err != nil {
				return
			}
			go server.ServeConn(conn)
		}
	}()
	return s, nil
}

// A Request is a query sent to the simulated database. It is exported for net/rpc.
type Request struct {
	QueryID  uint64
	IDs      []int64
	Deadline time.Time // A zero Deadline means none.
}

// cancellation returns the channel that cancels a query. net/rpc may run Cancel before Query.
func (s *simulated) cancellation(queryID uint64) chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cancels[queryID] == nil {
		s.cancels[queryID] = make(chan struct{})
	}
	return s.cancels[queryID]
}

// Cancel ends a query. net/rpc calls it, and requires the unused reply.
func (s *simulated) Cancel(queryID uint64, _ *bool) error {
	close(s.cancellation(queryID))
	return nil
}

// Query runs a query. net/rpc calls it.
func (s *simulated) Query(r Request, rows *map[int64]row.Row) error {
	cancelled := s.cancellation(r.QueryID)
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.cancels, r.QueryID)
	}()
	var expired <-chan time.Time
	if !r.Deadline.IsZero() {
		expired = time.After(time.Until(r.Deadline))
	}
	select {
	case s.pool <- struct{}{}:
		defer func() { <-s.pool }()
	case <-expired:
		return context.DeadlineExceeded
	case <-cancelled:
		return context.Canceled
	}
	if expired != nil && time.Now().After(r.Deadline) { // select picks at random when both cases are ready.
		return context.DeadlineExceeded
	}
	s.mu.Lock()
	s.log = append(s.log, Query{time.Since(s.drained), len(r.IDs)})
	s.begun++
	s.mu.Unlock()
	select {
	case <-time.After(s.cfg.Latency):
		*rows = row.Many(r.IDs, s.cfg.RowSize)
		return nil
	case <-expired:
		return context.DeadlineExceeded
	case <-cancelled:
		return context.Canceled
	}
}

func (s *simulated) Address() Address {
	return Address{Config: s.cfg, Simulated: s.listener.Addr().String()}
}

func (s *simulated) Drain(context.Context) ([]Query, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	log := s.log
	s.log = nil
	s.drained = time.Now()
	return log, nil
}

func (s *simulated) Begun(context.Context) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.begun, nil
}

func (s *simulated) Description() string {
	return fmt.Sprintf("simulated, %d connections, %v a query", s.cfg.Pool, s.cfg.Latency)
}

func (s *simulated) Close() error { return s.listener.Close() }

type simulatedConn struct{ client *rpc.Client }

func connectSimulated(addr Address) (Conn, error) {
	client, err := rpc.Dial("tcp", addr.Simulated)
	return simulatedConn{client}, err
}

func (c simulatedConn) Rows(ctx context.Context, ids []int64) (map[int64]row.Row, error) {
	var rows map[int64]row.Row
	deadline, _ := ctx.Deadline()
	queryID := rand.Uint64()
	select {
	case call := <-c.client.Go("db.Query", Request{queryID, ids, deadline}, &rows, make(chan *rpc.Call, 1)).Done:
		// net/rpc sends errors as text.
		if errors.Is(call.Error, rpc.ServerError(context.DeadlineExceeded.Error())) {
			return nil, context.DeadlineExceeded
		}
		return rows, call.Error
	case <-ctx.Done():
		if errors.Is(ctx.Err(), context.Canceled) { // The database keeps to a deadline by itself.
			c.client.Go("db.Cancel", queryID, new(bool), nil)
		}
		return nil, ctx.Err()
	}
}

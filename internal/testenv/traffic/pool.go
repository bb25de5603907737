package traffic

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

// A Pool models a database behind a connection pool. A cancelled query leaves the pool's queue at
// once. If it already has a connection, its caller returns, but the database finishes the work.
type Pool struct {
	size   int
	random *rand.Rand // random is nil if the pool serves in order.

	mu      sync.Mutex
	busy    int
	waiting []*query
}

type query struct {
	takes time.Duration
	done  chan struct{}
}

// NewPool returns a Pool with size connections, or with no limit if size is 0. It serves in order,
// as pgxpool does, unless it is given a source of randomness to serve as database/sql does.
func NewPool(size int, random *rand.Rand) *Pool { return &Pool{size: size, random: random} }

// Query waits for a connection, and holds it for so long.
func (p *Pool) Query(ctx context.Context, takes time.Duration) error {
	q := &query{takes: takes, done: make(chan struct{})}
	p.update(func() { p.waiting = append(p.waiting, q) })
	select {
	case <-q.done:
		return nil
	case <-ctx.Done():
		p.update(func() { p.waiting = slices.DeleteFunc(p.waiting, func(other *query) bool { return other == q }) })
		return ctx.Err()
	}
}

// update makes a change under the mutex, and then gives the free connections to waiting queries.
func (p *Pool) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	for len(p.waiting) > 0 && (p.size == 0 || p.busy < p.size) {
		if p.random != nil {
			i := p.random.IntN(len(p.waiting))
			p.waiting[0], p.waiting[i] = p.waiting[i], p.waiting[0]
		}
		q := p.waiting[0]
		p.waiting = p.waiting[1:]
		p.busy++
		time.AfterFunc(q.takes, func() {
			close(q.done)
			p.update(func() { p.busy-- })
		})
	}
}

package l2

import (
	"sync"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/l2/election"
	"github.com/corral/corral/internal/l2/invalidation"
)

// A listener hears the hints of one board.
type listener struct {
	topic string
	hear  func(body string)
}

func (l *listener) tell(topic, body string) {
	if topic == l.topic {
		l.hear(body)
	}
}

func (c *conn) Election(name string, hear func(string)) (*election.Election, func()) {
	return election.New(c.link, c.Prefix, name), c.listeners.Add(listener{election.Topic(name), hear})
}

func (r *redisL2) SaveCheckpoints(vouchers []invalidation.Checkpoint) error {
	return r.ledger.SaveCheckpoints(vouchers)
}

func (r *redisL2) Checkpoints(rules []string) (int64, []invalidation.Checkpoint, error) {
	return r.ledger.Checkpoints(rules)
}

func (none) Election(name string, _ func(string)) (*election.Election, func()) {
	return election.New(nil, "", name), func() {}
}

// ownVouchers are those of a cache with no Redis. Their clock is this process's.
type ownVouchers struct {
	mu     sync.Mutex
	byRule map[string]invalidation.Checkpoint
}

func (n *none) Checkpoints(rules []string) (now int64, found []invalidation.Checkpoint, _ error) {
	n.vouchers.mu.Lock()
	defer n.vouchers.mu.Unlock()
	for _, rule := range rules {
		found = append(found, n.vouchers.byRule[rule])
	}
	return time.Duration(monotime.Now()).Microseconds(), found, nil
}

func (n *none) SaveCheckpoints(vouchers []invalidation.Checkpoint) error {
	n.vouchers.mu.Lock()
	defer n.vouchers.mu.Unlock()
	for _, v := range vouchers {
		n.vouchers.byRule[v.Rule] = v
	}
	if need, asOf := n.View.Follower.Rules(), monotime.Forever; need != nil {
		for _, rule := range need.Rules {
			at := monotime.Never
			if v, ok := n.vouchers.byRule[rule]; ok {
				at = monotime.Time(time.Duration(v.At) * time.Microsecond)
			}
			asOf = min(asOf, at)
		}
		n.View.Follower.Advance(need, asOf)
	}
	return nil
}

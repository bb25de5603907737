package remote

import (
	"sync"
	"time"

	"github.com/corral/corral/internal/board"
	"github.com/corral/corral/internal/ledger"
	"github.com/corral/corral/internal/mono"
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

func (c *conn) Board(name string, hear func(string)) (*board.Board, func()) {
	return board.New(c.link, c.Prefix, name), c.listeners.Add(listener{board.Topic(name), hear})
}

func (r *redisL2) Vouch(vouchers []ledger.Voucher) error { return r.ledger.Vouch(vouchers) }

func (r *redisL2) Vouchers(rules []string) (int64, []ledger.Voucher, error) {
	return r.ledger.Vouchers(rules)
}

func (none) Board(name string, _ func(string)) (*board.Board, func()) {
	return board.New(nil, "", name), func() {}
}

// ownVouchers are those of a cache with no Redis. Their clock is this process's.
type ownVouchers struct {
	mu     sync.Mutex
	byRule map[string]ledger.Voucher
}

func (n *none) Vouchers(rules []string) (now int64, found []ledger.Voucher, _ error) {
	n.vouchers.mu.Lock()
	defer n.vouchers.mu.Unlock()
	for _, rule := range rules {
		found = append(found, n.vouchers.byRule[rule])
	}
	return time.Duration(mono.Now()).Microseconds(), found, nil
}

func (n *none) Vouch(vouchers []ledger.Voucher) error {
	n.vouchers.mu.Lock()
	defer n.vouchers.mu.Unlock()
	for _, v := range vouchers {
		n.vouchers.byRule[v.Rule] = v
	}
	if need, asOf := n.View.Followed.Need(), mono.Forever; need != nil {
		for _, rule := range need.Rules {
			at := mono.Never
			if v, ok := n.vouchers.byRule[rule]; ok {
				at = mono.Time(time.Duration(v.At) * time.Microsecond)
			}
			asOf = min(asOf, at)
		}
		n.View.Followed.Learn(need, asOf)
	}
	return nil
}

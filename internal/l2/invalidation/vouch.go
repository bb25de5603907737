package invalidation

import (
	"errors"
	"strconv"
	"strings"

	"github.com/corral/corral/internal/redisx"
)

var errUnvouched = errors.New("the ledger has changed hands since its time was read")

// A Checkpoint is a leader's word that one of its rules has removed all that the database committed
// before a time.
type Checkpoint struct {
	Rule           string
	At             int64  // microseconds, by the clock beside the ledger; 0 if there is no Voucher
	SourcePosition string // where the leader stood, for its successor
}

// Checkpoints returns the time beside the ledger, and the Voucher of each rule.
func (l *Log) Checkpoints(rules []string) (now int64, _ []Checkpoint, err error) {
	vouchers := make([]Checkpoint, len(rules))
	for i, rule := range rules {
		vouchers[i].Rule = rule
	}
	now, err = l.exchangeVouchers(vouchers)
	return now, vouchers, err
}

// SaveCheckpoints records vouchers of one time. That was read before the work that they speak of,
// so a late copy claims no more than is true.
func (l *Log) SaveCheckpoints(vouchers []Checkpoint) error {
	_, err := l.exchangeVouchers(vouchers)
	if errors.Is(err, errUnvouched) { // a question starts a new epoch if records were lost
		if err = l.question(false); err == nil {
			_, err = l.exchangeVouchers(vouchers)
		}
	}
	return err
}

func (l *Log) exchangeVouchers(vouchers []Checkpoint) (now int64, _ error) {
	l.mu.Lock()
	op := redisx.Op{Call: &l.calls.vouch, Args: []any{l.epoch, l.witnessLocked(), vouchers[0].At}}
	l.mu.Unlock()
	for _, v := range vouchers {
		op.Args = append(op.Args, v.Rule, v.SourcePosition)
	}
	l.Executor.Do(&op)
	if op.Err != nil {
		return 0, op.Err
	}
	f, _ := op.Reply.([]any)
	if len(f) != 1+len(vouchers) {
		return 0, errUnvouched
	}
	for i := range vouchers {
		text, _ := f[1+i].(string)
		text, vouchers[i].SourcePosition, _ = strings.Cut(text, " ")
		vouchers[i].At, _ = strconv.ParseInt(text, 10, 64)
	}
	now, _ = f[0].(int64)
	return now, nil
}

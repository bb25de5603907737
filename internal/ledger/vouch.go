package ledger

import (
	"errors"
	"strconv"
	"strings"

	"github.com/corral/corral/internal/link"
)

var errUnvouched = errors.New("the ledger has changed hands since its time was read")

// A Voucher is a leader's word that one of its rules has removed all that the database committed before a time.
type Voucher struct {
	Rule string
	At   int64  // microseconds, by the clock beside the ledger; 0 if there is no Voucher
	Mark string // where the leader stood, for its successor
}

// Vouchers returns the time beside the ledger, and the Voucher of each rule.
func (l *Ledger) Vouchers(rules []string) (now int64, _ []Voucher, err error) {
	vouchers := make([]Voucher, len(rules))
	for i, rule := range rules {
		vouchers[i].Rule = rule
	}
	now, err = l.exchangeVouchers(vouchers)
	return now, vouchers, err
}

// Vouch records vouchers of one time. That was read before the work that they speak of, so a late
// copy claims no more than is true.
func (l *Ledger) Vouch(vouchers []Voucher) error {
	_, err := l.exchangeVouchers(vouchers)
	if errors.Is(err, errUnvouched) { // a question starts a new epoch if records were lost
		if err = l.question(false); err == nil {
			_, err = l.exchangeVouchers(vouchers)
		}
	}
	return err
}

func (l *Ledger) exchangeVouchers(vouchers []Voucher) (now int64, _ error) {
	l.mu.Lock()
	op := link.Op{Call: &l.calls.vouch, Args: []any{l.epoch, l.witnessLocked(), vouchers[0].At}}
	l.mu.Unlock()
	for _, v := range vouchers {
		op.Args = append(op.Args, v.Rule, v.Mark)
	}
	if l.Link.Do(&op); op.Err != nil {
		return 0, op.Err
	}
	f, _ := op.Reply.([]any)
	if len(f) != 1+len(vouchers) {
		return 0, errUnvouched
	}
	for i := range vouchers {
		text, _ := f[1+i].(string)
		text, vouchers[i].Mark, _ = strings.Cut(text, " ")
		vouchers[i].At, _ = strconv.ParseInt(text, 10, 64)
	}
	now, _ = f[0].(int64)
	return now, nil
}

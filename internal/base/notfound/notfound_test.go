package notfound_test

import (
	"database/sql"
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/corral/corral/internal/base/notfound"
)

var errOwn = errors.New("no such user")

// aggregate is a join in the style of Kubernetes. It is not comparable, and matches any part.
type aggregate []error

func (aggregate) Error() string          { return "aggregate" }
func (a aggregate) Errors() []error      { return a }
func (a aggregate) Is(target error) bool { return errors.Is(errors.Join(a...), target) }

// matcher matches its target by an Is method alone.
type matcher struct{ target, cause error }

func (matcher) Error() string          { return "matcher" }
func (m matcher) Is(target error) bool { return errors.Is(m.target, target) }
func (m matcher) Unwrap() error        { return m.cause }

func TestReportedBy(t *testing.T) {
	absent := notfound.New(errOwn)
	for name, c := range map[string]struct {
		err  error
		want bool
	}{
		"nil":                         {nil, false},
		"a failure":                   {io.EOF, false},
		"ErrNotFound":                 {notfound.ErrNotFound, true},
		"a wrapped ErrNoRows":         {fmt.Errorf("query: %w", sql.ErrNoRows), true},
		"the cache's own error":       {errOwn, true},
		"another cache's Error":       {notfound.New(io.EOF), true},
		"a join of absences":          {errors.Join(errOwn, sql.ErrNoRows), true},
		"a join with a failure":       {errors.Join(sql.ErrNoRows, io.EOF), false},
		"an aggregate with a nil":     {aggregate{nil, errOwn}, true},
		"an aggregate with a failure": {aggregate{errOwn, io.EOF}, false},
		"an Is method":                {matcher{target: errOwn}, true},
		"an Is method over a failure": {matcher{errOwn, errors.Join(errOwn, io.EOF)}, false},
		"a batch's error":             {notfound.New(nil).OfBatch(errOwn), false},
	} {
		if got := absent.ReportedBy(c.err); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestABatchErrorMatchesEverythingButAbsence(t *testing.T) {
	absent := notfound.New(errOwn)
	err := fmt.Errorf("load: %w", absent.OfBatch(errors.Join(errOwn, sql.ErrNoRows, io.EOF)))
	for target, want := range map[error]bool{errOwn: false, sql.ErrNoRows: false, io.EOF: true} {
		if got := errors.Is(err, target); got != want {
			t.Errorf("Is(%v) = %v", target, got)
		}
	}
	if !notfound.IsOfBatch(err) || notfound.IsOfBatch(errOwn) {
		t.Error("IsOfBatch does not recognize exactly the errors from OfBatch")
	}
}

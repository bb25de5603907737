package source

import (
	"errors"
	"fmt"

	"github.com/corral/corral/internal/l2/election"
)

// ErrTaken means that the database already has a leader with the follower's name.
var ErrTaken = errors.New("another process leads: it is handing over, is cut off, " +
	"or serves another Redis or Prefix and needs a Name of its own")

// A SetupError is a fault in a database's set-up, which retrying will not fix. SQL may be empty.
type SetupError struct{ Cause, SQL string }

// NewSetupError returns a SetupError with a formatted cause.
func NewSetupError(sql, format string, args ...any) error {
	return &SetupError{fmt.Sprintf(format, args...), sql}
}

func (e *SetupError) Error() string {
	if e.SQL == "" {
		return e.Cause
	}
	return e.Cause + ". To fix it, run: " + e.SQL
}

// IsSetup reports whether err is a SetupError, or wraps one.
func IsSetup(err error) bool {
	_, is := errors.AsType[*SetupError](err)
	return is
}

// WithoutSQL returns a SetupError with its cause alone, and any other error as it is.
func WithoutSQL(err error) error {
	if setup, ok := errors.AsType[*SetupError](err); ok {
		return &SetupError{Cause: setup.Cause}
	}
	return err
}

// EncodeError converts err for sending to another instance. The zero Problem stands for nil.
func EncodeError(err error) election.Problem {
	if err == nil {
		return election.Problem{}
	}
	return election.Problem{Text: err.Error(), Setup: IsSetup(err)}
}

// DecodeError reverses EncodeError.
func DecodeError(p election.Problem) error {
	switch {
	case p.Setup:
		return &SetupError{Cause: p.Text}
	case p.Text != "":
		return errors.New(p.Text)
	}
	return nil
}

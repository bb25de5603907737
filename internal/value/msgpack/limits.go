package msgpack

import (
	"errors"
	"fmt"
)

// MaxPooled is the largest buffer to keep for reuse, so that one huge value pins none.
const MaxPooled = 2 << 20

// ErrTooLarge matches the error of a value past MaxBytes.
var ErrTooLarge = errors.New("codec: the value is larger than Limits.MaxBytes")

// Limits are a codec.Limits with its defaults filled in.
type Limits struct{ MaxBytes, MaxDepth int }

// CheckSize returns an error if n bytes are too many.
func (l Limits) CheckSize(n int) error {
	if n > l.MaxBytes {
		return fmt.Errorf("%w, %d", ErrTooLarge, l.MaxBytes)
	}
	return nil
}

// TooDeep returns the error of a value past MaxDepth.
func (l Limits) TooDeep() error {
	return fmt.Errorf("codec: the value is cyclic, or nested deeper than Limits.MaxDepth, %d", l.MaxDepth)
}

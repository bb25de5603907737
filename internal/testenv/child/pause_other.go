//go:build !unix

package child

import "errors"

// Pause freezes the process, on Unix.
func (p *Process) Pause() error { return errors.ErrUnsupported }

// Resume undoes Pause.
func (p *Process) Resume() error { return errors.ErrUnsupported }

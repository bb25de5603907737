//go:build !unix

package pgproc

import "syscall"

// An account is the user that the server runs as. On this system it is always the caller.
type account struct{}

func serverAccount() (account, error)            { return account{}, nil }
func (account) attributes() *syscall.SysProcAttr { return nil }
func (account) own(string) error                 { return nil }

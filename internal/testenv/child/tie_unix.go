//go:build unix && !linux

package child

import (
	"os/exec"
	"syscall"
	"testing"
)

// tie gives cmd a process group of its own, except in a test. Ctrl-C skips a test's cleanups, and
// on these systems nothing but Ctrl-C would then end the child.
func tie(cmd *exec.Cmd) {
	if testing.Testing() {
		return
	}
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = new(syscall.SysProcAttr)
	}
	cmd.SysProcAttr.Setpgid = true
}

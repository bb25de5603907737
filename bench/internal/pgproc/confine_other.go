//go:build !unix

package pgproc

import "os/exec"

func confine(cmd *exec.Cmd, dir string) error {
	cmd.Dir = dir
	return nil
}

//go:build !unix

package child

import "os/exec"

func tie(*exec.Cmd) {}

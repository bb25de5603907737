//go:build unix

package main

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/corral/corral/internal/testenv/redistest"
)

// startLongRun starts a long run in its own process group, as a shell does, and waits until its
// instances are up. It returns the standard error that the command and its instances share.
func startLongRun(t *testing.T, tempDir string, args ...string) (*exec.Cmd, io.Reader) {
	t.Helper()
	cmd := command(t, "hotkey -instances 2 -rate 10 -ttl 1m", args...)
	cmd.Env = append(cmd.Env, "TMPDIR="+tempDir)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	pipe, err := cmd.StderrPipe()
	redistest.Must(t, err)
	redistest.Must(t, cmd.Start())
	stderr := bufio.NewReader(pipe)
	progress, _ := stderr.ReadString('\n')
	contains(t, progress, "cache-aside")
	return cmd, stderr
}

// readRest returns the rest of r, once all its writers have exited.
func readRest(t *testing.T, r io.Reader) string {
	t.Helper()
	return redistest.Receive(t, redistest.Go(func() string {
		text, _ := io.ReadAll(r)
		return string(text)
	}))
}

func TestCtrlCLeavesNothing(t *testing.T) {
	t.Parallel()
	for name, sign := range map[string]int{"the group": -1, "the command alone": 1} {
		t.Run(name, func(t *testing.T) {
			tempDir := t.TempDir()
			cmd, stderr := startLongRun(t, tempDir)
			redistest.Must(t, syscall.Kill(sign*cmd.Process.Pid, syscall.SIGINT))
			redistest.Equal(t, "final output", readRest(t, stderr), "bench: interrupted\n")
			_ = cmd.Wait()
			redistest.Equal(t, "exit code", cmd.ProcessState.ExitCode(), 130)
			// The instances have closed stderr, and Redis's files are removed only after Redis has
			// exited.
			files, err := os.ReadDir(tempDir)
			redistest.Must(t, err)
			redistest.Equal(t, "files left", len(files), 0)
		})
	}
}

func TestCtrlCSweepsAGivenRedis(t *testing.T) {
	t.Parallel()
	server := redistest.Real(t).Servers[0]
	keys := func() int64 { return server.Admin.DBSize(t.Context()).Val() }
	redistest.Must(t, server.Admin.Set(t.Context(), "foreign", "v", 0).Err())
	cmd, stderr := startLongRun(t, t.TempDir(), "-redis", "redis://"+server.Addr)
	// The three keys are the foreign one, the warm-up row and the hot key. The run writes no
	// others.
	redistest.Eventually(t, "the run's keys", func() bool { return keys() == 3 })
	redistest.Must(t, cmd.Process.Signal(os.Interrupt))
	readRest(t, stderr)
	_ = cmd.Wait()
	redistest.Equal(t, "keys", keys(), 1)
	redistest.Equal(t, "the foreign key", server.Admin.Get(t.Context(), "foreign").Val(), "v")
}

func TestInstancesDieWithTheCommand(t *testing.T) {
	t.Parallel()
	cmd, stderr := startLongRun(t, t.TempDir(), "-redis", "redis://"+redistest.Real(t).Servers[0].Addr)
	redistest.Must(t, cmd.Process.Kill())
	redistest.Equal(t, "final output", readRest(t, stderr), "")
	_ = cmd.Wait()
}

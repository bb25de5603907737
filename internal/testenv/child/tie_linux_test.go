package child_test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"testing"

	"github.com/corral/corral/internal/testenv/child"
	"github.com/corral/corral/internal/testenv/redistest"
)

const parentVariable = "CORRAL_CHILD_TEST_PARENT"

// TestMain lets the test binary act as a parent that survives Ctrl-C. Its child is cat, which
// Ctrl-C would kill, and which shares the parent's standard input and output.
func TestMain(m *testing.M) {
	if os.Getenv(parentVariable) == "" {
		m.Run()
		return
	}
	// The child would inherit signal.Ignore, but does not inherit a handler.
	signal.Notify(make(chan os.Signal, 1), os.Interrupt)
	cmd := exec.Command("cat")
	cmd.Stdin = os.Stdin
	cmd.Stdout = os.Stdout
	p, err := child.Start(cmd)
	if err != nil {
		panic(err)
	}
	<-p.Exited()
}

func TestChildOutlastsCtrlCButNotItsParent(t *testing.T) {
	parent := exec.CommandContext(t.Context(), os.Args[0])
	parent.Env = append(os.Environ(), parentVariable+"=1")
	// The parent gets its own process group, as it would from a shell.
	parent.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	in, err := parent.StdinPipe()
	redistest.Must(t, err)
	pipe, err := parent.StdoutPipe()
	redistest.Must(t, err)
	redistest.Must(t, parent.Start())
	t.Cleanup(func() { _ = parent.Wait() })

	out := bufio.NewReader(pipe)
	read := func() error {
		return redistest.Receive(t, redistest.Go(func() error {
			_, err := out.ReadString('\n')
			return err
		}))
	}
	fmt.Fprintln(in)
	redistest.Equal(t, "an echo", read(), nil)

	redistest.Must(t, syscall.Kill(-parent.Process.Pid, syscall.SIGINT))
	fmt.Fprintln(in)
	redistest.Equal(t, "an echo after Ctrl-C", read(), nil)

	redistest.Must(t, parent.Process.Kill())
	redistest.Equal(t, "output after the parent's death", read(), io.EOF)
}

// Package fleet runs instances of a service as separate processes, for the benchmarks. Each
// instance is this same program, started again. It receives jobs (job.go) as lines of JSON on its
// standard input, and exits when that input closes, so it cannot outlive its parent.
package fleet

import (
	"fmt"
	"io"
	"net/rpc"
	"net/rpc/jsonrpc"
	"os"
	"os/exec"
	"os/signal"

	"github.com/corral/corral/internal/testenv/child"
)

const instanceVariable = "CORRAL_BENCH_INSTANCE"

// An Instance is one process. Its jobs may run at the same time.
type Instance struct {
	*child.Process
	client *rpc.Client
}

// A Fleet is a set of instances.
type Fleet []*Instance

// pipes joins two pipes into one connection. Close closes only the one that is written to.
type pipes struct {
	io.Reader
	io.WriteCloser
}

// Start starts n instances.
func Start(n int) (Fleet, error) {
	var f Fleet
	for range n {
		instance, err := startInstance()
		if err != nil {
			f.Stop()
			return nil, fmt.Errorf("starting an instance: %w", err)
		}
		f = append(f, instance)
	}
	return f, nil
}

func startInstance() (*Instance, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(self)
	cmd.Env = append(os.Environ(), instanceVariable+"=1")
	cmd.Stderr = os.Stderr
	jobs, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	replies, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	process, err := child.Start(cmd)
	if err != nil {
		return nil, err
	}
	return &Instance{process, jsonrpc.NewClient(pipes{replies, jobs})}, nil
}

// Stop kills the instances, and waits for them.
func (f Fleet) Stop() {
	for _, instance := range f {
		instance.Kill()
	}
}

// ServeIfInstance returns at once, unless this process is an instance. An instance runs jobs until
// its parent is gone, and then exits. Call ServeIfInstance first in main.
func ServeIfInstance() {
	if os.Getenv(instanceVariable) == "" {
		return
	}
	signal.Ignore(os.Interrupt) // The parent handles Ctrl-C.
	server := rpc.NewServer()
	for name, job := range jobs {
		if err := server.RegisterName(name, job); err != nil {
			panic(err)
		}
	}
	server.ServeCodec(jsonrpc.NewServerCodec(pipes{exitAtEnd{os.Stdin}, os.Stdout}))
	os.Exit(1)
}

// exitAtEnd exits the process when its input ends. Otherwise the RPC server would wait for the
// running jobs.
type exitAtEnd struct{ io.Reader }

func (e exitAtEnd) Read(p []byte) (int, error) {
	n, err := e.Reader.Read(p)
	if err != nil {
		os.Exit(0)
	}
	return n, nil
}

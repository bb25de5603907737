package faults

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/bench/internal/strategy"
	"github.com/corral/corral/internal/testenv/child"
	"github.com/corral/corral/internal/testenv/faultnet"
)

// instanceVariable is the environment variable that makes a process an instance. It holds an
// instanceConfig as JSON.
const instanceVariable = "CORRAL_FAULTS_INSTANCE"

type instanceConfig struct {
	Subject          strategy.Name
	Process          uint16 // Process is unique within a round.
	Seed             uint64
	Strict, ReadOnly bool
	Addrs            []string
	MasterName       string
	Cluster          bool
	Followed         *databaseAddress // Followed is nil unless the round follows a database.
}

// A faultRequest makes an instance break its own links or block its pool. The parent writes
// requests to the instance's standard input, and closes it to stop the instance. The instance
// writes one byte to its standard output when it has started, and one after each request.
type faultRequest struct {
	Fault string
	Addr  string
	Slot  int // Slot is the instance's index in shared.recoveries.
	For   time.Duration
}

// An instance is the parent's handle on one process of the service.
type instance struct {
	*child.Process
	id       uint16
	cmd      *exec.Cmd
	requests io.WriteCloser
	acks     io.Reader
}

// startInstance runs this program again, as an instance that maps the shared memory file.
func startInstance(config instanceConfig, memory *os.File) (*instance, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	text, _ := json.Marshal(config)
	in := &instance{id: config.Process, cmd: exec.Command(self, "faults")}
	in.cmd.Env = append(os.Environ(), instanceVariable+"="+string(text))
	in.cmd.ExtraFiles = []*os.File{memory}
	in.cmd.Stderr = os.Stderr
	if in.requests, err = in.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	if in.acks, err = in.cmd.StdoutPipe(); err != nil {
		return nil, err
	}
	if in.Process, err = child.Start(in.cmd); err != nil {
		return nil, err
	}
	return in, in.awaitAck()
}

func (in *instance) awaitAck() error {
	if _, err := in.acks.Read(make([]byte, 1)); err != nil {
		return in.crashed()
	}
	return nil
}

func (in *instance) crashed() error {
	<-in.Exited()
	return fmt.Errorf("instance %d ended by itself: %v", in.id, in.cmd.ProcessState)
}

// inject sends a request to the instance, and waits until the fault is over.
func (in *instance) inject(req faultRequest) error {
	if err := json.NewEncoder(in.requests).Encode(req); err != nil {
		return in.crashed()
	}
	return in.awaitAck()
}

// kill ends the instance with kill -9. It fails if the instance had already exited with an error.
func (in *instance) kill() error {
	in.Kill()
	if in.cmd.ProcessState.Exited() && !in.cmd.ProcessState.Success() {
		return in.crashed()
	}
	return nil
}

// serve is the main function of an instance process.
func serve(configText string, acks io.Writer) error {
	var config instanceConfig
	if err := json.Unmarshal([]byte(configText), &config); err != nil {
		return fmt.Errorf("%s is for the fault run to set", instanceVariable)
	}
	// Descriptor 3 is the first of the parent's ExtraFiles.
	memory, _, err := mapShared(os.NewFile(3, "shared memory"))
	if err != nil {
		return err
	}
	net, err := faultnet.New()
	if err != nil {
		return err
	}
	subject, err := newSubject(config, redis.NewUniversalClient(&redis.UniversalOptions{
		Addrs: config.Addrs, MasterName: config.MasterName, IsClusterMode: config.Cluster,
		ReadOnly: config.ReadOnly, Dialer: net.Dial,
	}), memory)
	if err != nil {
		return err
	}

	w := &workload{subject: subject, shared: memory, process: config.Process}
	ctx, stop := context.WithCancel(context.Background())
	wait := w.start(ctx, rand.New(rand.NewPCG(config.Seed, uint64(config.Process))))
	requests := json.NewDecoder(os.Stdin)
	for {
		var req faultRequest
		if _, err := acks.Write([]byte{'\n'}); err != nil || requests.Decode(&req) != nil {
			break
		}
		f := faultNamed(req.Fault)
		if f.onLink != nil {
			f.onLink(net, req)
			net.Heal()
		} else if err = f.onService(w, req); err != nil {
			break
		}
	}
	stop()
	wait()
	return err
}

package fleet

import (
	"context"
	"encoding/json"
	"fmt"

	"golang.org/x/sync/errgroup"
)

// jobs is filled while packages initialize, and so is the same in every process.
var jobs = make(map[string]handler)

type handler func(args json.RawMessage) (json.RawMessage, error)

// Run is the method that net/rpc calls.
func (h handler) Run(args json.RawMessage, reply *json.RawMessage) (err error) {
	*reply, err = h(args)
	return err
}

// A Job is a function that runs in an instance. Its argument A and its result R are sent as JSON.
type Job[A, R any] struct{ name string }

// Define returns the Job that runs fn. Call it to initialize a package-level
// variable, with a name that no other Job has.
func Define[A, R any](name string, fn func(context.Context, A) (R, error)) Job[A, R] {
	if jobs[name] != nil {
		panic("fleet: two jobs are named " + name)
	}
	jobs[name] = func(text json.RawMessage) (json.RawMessage, error) {
		var args A
		if err := json.Unmarshal(text, &args); err != nil {
			return nil, err
		}
		reply, err := fn(context.Background(), args)
		if err != nil {
			return nil, err
		}
		return json.Marshal([1]R{reply}) // The array is needed because jsonrpc treats a bare null as an error.
	}
	return Job[A, R]{name}
}

func (j Job[A, R]) on(ctx context.Context, instance *Instance, args A) (R, error) {
	var reply [1]R
	var none R
	done := make(chan error, 1)
	// The call has its own goroutine, because even sending it can block on a busy instance.
	go func() { done <- instance.client.Call(j.name+".Run", args, &reply) }()
	select {
	case <-ctx.Done():
		return none, ctx.Err()
	case err := <-done:
		if err != nil {
			return none, fmt.Errorf("instance, in %s: %w", j.name, err)
		}
		return reply[0], nil
	}
}

// OnEach runs the job in all instances at once, each with its own arguments. If ctx ends, OnEach
// returns but the jobs go on.
func (j Job[A, R]) OnEach(ctx context.Context, f Fleet, args func(instance int) A) ([]R, error) {
	replies := make([]R, len(f))
	group, ctx := errgroup.WithContext(ctx)
	for i, instance := range f {
		own := args(i)
		group.Go(func() (err error) {
			replies[i], err = j.on(ctx, instance, own)
			return err
		})
	}
	return replies, group.Wait()
}

// OnAll is OnEach with the same arguments for all.
func (j Job[A, R]) OnAll(ctx context.Context, f Fleet, args A) ([]R, error) {
	return j.OnEach(ctx, f, func(int) A { return args })
}

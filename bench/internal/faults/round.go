package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/bench/internal/db"
	"github.com/corral/corral/bench/internal/strategy"
	"github.com/corral/corral/internal/testenv/child"
	"github.com/corral/corral/internal/testenv/faultnet"
	"github.com/corral/corral/internal/testenv/history"
	"github.com/corral/corral/internal/testenv/redisproc"
)

const (
	fleetSize   = 4
	longestCalm = time.Second
	stuckAfter  = 20 * time.Second // A call that takes this long counts as one that never returns.
)

var topologies = map[string]func() (*redisproc.Deployment, error){
	"single":      func() (*redisproc.Deployment, error) { return redisproc.Single() },
	"sentinel":    redisproc.Sentinel,
	"cluster":     func() (*redisproc.Deployment, error) { return redisproc.Cluster(true) },
	byReplication: func() (*redisproc.Deployment, error) { return redisproc.Single() },
	byBinaryLog:   func() (*redisproc.Deployment, error) { return redisproc.Single() },
	byOutbox:      func() (*redisproc.Deployment, error) { return redisproc.Single() },
}

// A plan describes a round: one subject on one topology. The round goes on until it has had the
// given numbers of faults and operations, and has lasted for atLeast.
type plan struct {
	subject  strategy.Name
	topology string
	seed     uint64
	kinds    []string // If kinds is empty, every fault that applies is used.
	faults   int
	ops      int64
	atLeast  time.Duration
}

func (p plan) name() string {
	if p.subject == strategy.Corral {
		return "Corral, " + p.topology
	}
	return string(p.subject)
}

// A round owns the processes that carry out a plan.
type round struct {
	plan
	log       history.Log
	rng       *rand.Rand
	redis     *redisproc.Deployment
	database  *database // database is nil unless the topology is followed.
	memory    *shared
	file      *os.File // file backs the shared memory.
	instances [fleetSize]*instance
	launched  uint16

	recoveries []recovery

	// awaitHealthy sets these fields. The replicas have every write from before healthyAt.
	primaryIDs []string // These are the primaries' run IDs.
	healthyAt  history.Instant
}

// play carries out p and checks its history.
func play(ctx context.Context, p plan) (_ *roundResult, err error) {
	r := &round{plan: p, rng: rand.New(rand.NewPCG(p.seed, 0)), log: history.Log{Deaths: make(map[uint16]history.Instant)}}
	if r.file, err = os.CreateTemp("", "corral-faults-"); err != nil {
		return nil, err
	}
	defer r.file.Close()
	_ = os.Remove(r.file.Name()) // The data lasts while the file is open.
	var unmap func()
	if r.memory, unmap, err = mapShared(r.file); err != nil {
		return nil, err
	}
	defer unmap()
	if isFollowed(p.topology) {
		if r.database, err = startDatabase(ctx, db.Feed(p.topology)); err != nil {
			return nil, err
		}
		defer r.database.stop()
		if err := r.announcePrimary(); err != nil {
			return nil, err
		}
	}
	if r.redis, err = topologies[p.topology](); err != nil {
		return nil, err
	}
	defer r.redis.Stop()

	if err := errors.Join(r.run(ctx), r.stopFleet()); err != nil {
		return nil, fmt.Errorf("%s on %s: %w", p.subject, p.topology, err)
	}
	v := checkHistory(r.memory.history(), r.redis.Options().IsClusterMode, r.database != nil, r.log)
	v.checkRecoveries(r.recoveries)
	v.name = p.name()
	v.ops = r.memory.calls.Load()
	return v, nil
}

func (r *round) run(ctx context.Context) error {
	if err := r.awaitHealthy(ctx, history.LossOfRecent); err != nil {
		return err
	}
	for slot := range r.instances {
		if err := r.launch(slot); err != nil {
			return err
		}
	}
	if err := r.awaitFollowing(); err != nil {
		return err
	}
	var pending []*fault
	until := now() + r.atLeast
	for len(r.log.Injections) < r.faults || r.memory.calls.Load() < r.ops || now() < until {
		time.Sleep(upTo(r.rng, longestCalm))
		if err := r.awaitHealthy(ctx, history.LossOfRecent); err != nil {
			return err
		}
		if r.faults == 0 {
			continue
		}
		if len(pending) == 0 {
			pending = shuffleFaults(r.rng, r.topology, r.kinds)
		}
		if len(pending) == 0 {
			return errors.New("no fault in -kinds applies to this topology")
		}
		if err := r.inject(ctx, pending[0]); err != nil {
			return fmt.Errorf("fault %q: %w", pending[0].name, err)
		}
		pending = pending[1:]
	}
	return nil
}

// inject runs one fault on a random target, waits for the servers to recover, and logs the
// injection.
func (r *round) inject(ctx context.Context, f *fault) (err error) {
	t := target{slot: r.rng.IntN(fleetSize), key: someRedisKey(r.rng), lasts: someDuration(r.rng)}
	if t.primary, err = r.redis.Primary(t.key); err != nil {
		return err
	}
	done := history.Injection{Name: f.name, Late: f.late, Span: history.Span{Start: now()}, Process: history.EveryProcess}
	if f.onLink != nil {
		addr := []string{faultnet.All, t.primary.Addr}[r.rng.IntN(2)]
		done.Process = r.instances[t.slot].id
		err = r.instances[t.slot].inject(faultRequest{Fault: f.name, Addr: addr, For: t.lasts})
	} else {
		err = f.onFleet(r, t)
	}
	if err == nil {
		err = r.awaitHealthy(ctx, f.loss)
	}
	if err == nil {
		err = r.awaitFollowing()
	}
	done.End = now()
	r.log.Injections = append(r.log.Injections, done)
	return err
}

// awaitHealthy waits until every Redis server is up and the replicas have caught up. If a primary
// has changed since the last call, because of a fault or by itself, it logs a data loss of the
// given kind. The checker therefore excuses only losses that could have happened.
func (r *round) awaitHealthy(ctx context.Context, kind history.Loss) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err := r.redis.AwaitHealthy(); err != nil {
		return err
	}
	healthy := now()
	var primaryIDs []string
	err := child.Await("replicas to catch up", func(ctx context.Context) bool {
		primaryIDs = nil
		for _, s := range r.redis.Servers {
			if s.Info(ctx, "role") == "master" {
				primaryIDs = append(primaryIDs, s.Info(ctx, "run_id"))
				if len(r.redis.Servers) > 1 && !replicated(ctx, s) {
					return false
				}
			}
		}
		return len(primaryIDs) > 0 && !slices.Contains(primaryIDs, "")
	})
	if r.primaryIDs != nil && !slices.Equal(primaryIDs, r.primaryIDs) {
		span := history.Span{Start: r.healthyAt, End: now()}
		r.log.PrimaryChanges = append(r.log.PrimaryChanges, history.PrimaryChange{Span: span, Loss: kind})
	}
	r.primaryIDs = primaryIDs
	r.healthyAt = healthy
	return err
}

// replicated reports whether primary's replica has received every write made before the call.
func replicated(ctx context.Context, primary *redisproc.Server) bool {
	var acks *redis.Cmd
	_, _ = primary.Admin.Pipelined(ctx, func(pipe redis.Pipeliner) error {
		pipe.Eval(ctx, "return redis.call('PUBLISH', 'barrier', '')", nil)
		acks = pipe.Do(ctx, "wait", 1, 1000)
		return nil
	})
	n, _ := acks.Int()
	return n > 0
}

// launch starts an instance in slot. Every slot but the first uses Strict. On Cluster, the odd
// slots may read from replicas.
func (r *round) launch(slot int) (err error) {
	r.launched++
	o := r.redis.Options()
	config := instanceConfig{
		Subject: r.subject, Process: r.launched, Seed: r.seed, Strict: slot > 0, ReadOnly: o.IsClusterMode && slot%2 == 1,
		Addrs: o.Addrs, MasterName: o.MasterName, Cluster: o.IsClusterMode,
	}
	if r.database != nil {
		config.Followed = &r.database.address
	}
	r.instances[slot], err = startInstance(config, r.file)
	return err
}

func (r *round) kill(slot int) error {
	in := r.instances[slot]
	r.instances[slot] = nil
	err := in.kill()
	r.log.Deaths[in.id] = now()
	return err
}

// stopFleet stops the instances. It first waits long enough for each running call either to return
// or to count as stuck.
func (r *round) stopFleet() (err error) {
	for _, in := range r.instances {
		if in != nil {
			_ = in.requests.Close()
		}
	}
	deadline, cancel := context.WithTimeout(context.Background(), stuckAfter+time.Second)
	defer cancel()
	for slot, in := range r.instances {
		if in != nil {
			select {
			case <-in.Exited():
			case <-deadline.Done():
			}
			err = errors.Join(err, r.kill(slot))
		}
	}
	return err
}

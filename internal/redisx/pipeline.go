package redisx

import "sync/atomic"

// MaxPipeline is the most ops of one Do or Send that share a pipeline.
const MaxPipeline = 2048

// Limits on the values in one pipeline, there and back.
const (
	maxPipelineBytes = 4 << 20
	SmallBytes       = 256 << 10 // more than this may take longer than Timeout
)

// A class is how long one Do or Send may take. Each has a queue of its own, so that no call
// waits for much slower ones.
type class int

const (
	bulk    class = iota // it takes several pipelines
	heavy                // it has more than LightBytes
	awaited              // it waits for a replica, which may be frozen
	light
	classes
)

// classLimit is how many of a lane's pipelines in flight each class may have. One is left for light
// calls.
var classLimit = [classes]int{bulk: 1, heavy: 2, awaited: maxInFlight - 1, light: maxInFlight}

func (l *Executor) classOf(ops []*Op) class {
	switch n, bytes := fitting(ops); {
	case n < len(ops):
		return bulk
	case bytes > SmallBytes:
		return heavy
	case ops[0].Call.Replicated && l.replicas.seen.Load():
		return awaited
	}
	return light
}

// fitting returns how many of the first ops fit one pipeline, which is at least one, and their
// bytes.
func fitting(ops []*Op) (n, bytes int) {
	for ; n < min(len(ops), MaxPipeline) && bytes <= maxPipelineBytes; n++ {
		bytes += ops[n].valueBytes()
	}
	return n, bytes
}

// A pipeline is ops that travel together.
type pipeline struct {
	class   class
	ops     []*Op
	bytes   int
	callers int
	party   *party // of the callers that have none of their own
}

func (p *pipeline) full() bool { return len(p.ops) >= MaxPipeline || p.bytes > maxPipelineBytes }

// A party is ops whose callers wait until all have ended.
type party struct {
	left  atomic.Int64
	ended chan struct{}
}

func newParty() *party { return &party{ended: make(chan struct{})} }

func (p *party) add(ops []*Op) {
	p.left.Add(int64(len(ops)))
	for _, op := range ops {
		op.party = p
	}
}

// endOps gives ops back to their callers.
func endOps(ops []*Op) {
	for _, op := range ops {
		if p := op.party; p != nil && p.left.Add(-1) == 0 {
			close(p.ended)
		}
	}
}

// ended stands for ops that were never queued.
var ended = func() <-chan struct{} {
	done := make(chan struct{})
	close(done)
	return done
}()

func failOps(ops []*Op, err error) {
	for _, op := range ops {
		op.Reply = nil
		op.Shared = nil
		op.Err = err
		op.Unreplicated = false
	}
}

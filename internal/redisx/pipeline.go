package redisx

import "sync/atomic"

const (
	// MaxPipeline is the most ops of one Do or Send that share a pipeline.
	MaxPipeline = 2048
	// SmallBytes is the size of the values that a pipeline is expected to transfer within Timeout.
	SmallBytes = 256 << 10

	maxPipelineBytes = 4 << 20 // A pipeline takes no more ops once its values exceed this size.
)

// A pipeline is the ops that travel to one node together.
type pipeline struct {
	class   class
	ops     []*Op
	bytes   int        // This is the sum of the ops' valueBytes.
	callers int        // This counts the calls of Send that added ops.
	group   *waitGroup // Callers with no wait group of their own share this one.
}

func (p *pipeline) full() bool { return len(p.ops) >= MaxPipeline || p.bytes > maxPipelineBytes }

// fitPipeline returns how many ops from the start of ops fit one pipeline, and their valueBytes.
// The first op always fits.
func fitPipeline(ops []*Op) (n, bytes int) {
	for ; n < min(len(ops), MaxPipeline) && bytes <= maxPipelineBytes; n++ {
		bytes += ops[n].valueBytes()
	}
	return n, bytes
}

// A class says how slow one Do or Send may be. Classes do not share pipelines, so that no caller
// waits for much slower ones.
type class int

const (
	classBulk       class = iota // The ops need several pipelines.
	classLarge                   // The ops have more than SmallBytes of values.
	classReplicated              // The ops wait for a replica, which may be frozen.
	classQuick
	numClasses
)

// classLimit is how many pipelines of each class may be in flight to a node. No slow class can
// reach maxInFlight alone.
var classLimit = [numClasses]int{classBulk: 1, classLarge: 2, classReplicated: maxInFlight - 1, classQuick: maxInFlight}

func (e *Executor) classOf(ops []*Op) class {
	switch n, bytes := fitPipeline(ops); {
	case n < len(ops):
		return classBulk
	case bytes > SmallBytes:
		return classLarge
	case ops[0].Call.Replicated && e.AwaitsReplicas():
		return classReplicated
	}
	return classQuick
}

// A waitGroup closes done when all its ops have ended.
type waitGroup struct {
	pending atomic.Int64
	done    chan struct{}
}

func newWaitGroup() *waitGroup { return &waitGroup{done: make(chan struct{})} }

func (g *waitGroup) add(ops []*Op) {
	g.pending.Add(int64(len(ops)))
	for _, op := range ops {
		op.group = g
	}
}

// endOps hands ops back to their callers. The Executor must not touch them afterwards.
func endOps(ops []*Op) {
	for _, op := range ops {
		if g := op.group; g != nil && g.pending.Add(-1) == 0 {
			close(g.done)
		}
	}
}

// closedChan is returned when there is nothing to wait for.
var closedChan = func() <-chan struct{} {
	done := make(chan struct{})
	close(done)
	return done
}()

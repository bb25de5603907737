package link

// MaxPipeline is the most ops of one Do or Send that share a pipeline.
const MaxPipeline = 2048

const maxPipelineBytes = 4 << 20 // of values in one pipeline

// A pipeline is ops that travel together, and end together.
type pipeline struct {
	ops     []*Op
	bytes   int
	callers int
	bulk    bool // it is part of a large batch
	done    chan struct{}
}

func (p *pipeline) full() bool { return len(p.ops) >= MaxPipeline || p.bytes > maxPipelineBytes }

func (p *pipeline) add(op *Op) {
	p.ops = append(p.ops, op)
	p.bytes += op.valueBytes()
}

// ended stands for ops that were never queued.
var ended = func() <-chan struct{} {
	done := make(chan struct{})
	close(done)
	return done
}()

// allOf returns a channel that is closed when each of parts is.
func allOf(parts []<-chan struct{}) <-chan struct{} {
	if len(parts) == 1 {
		return parts[0]
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		for _, part := range parts {
			<-part
		}
	}()
	return done
}

func failOps(ops []*Op, err error) {
	for _, op := range ops {
		op.Reply, op.Shared, op.Err, op.Unreplicated = nil, nil, err, false
	}
}

// fitting returns how many of the first ops fit one pipeline: at least one.
func fitting(ops []*Op) int {
	bytes := 0
	for i, op := range ops {
		if i == MaxPipeline || bytes > maxPipelineBytes {
			return i
		}
		bytes += op.valueBytes()
	}
	return len(ops)
}

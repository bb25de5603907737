package redisx

import (
	"crypto/rand"
	_ "embed" // The Lua file is embedded.
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/corral/corral/internal/base/monotime"
)

const (
	probeKeys          = 64          // One probe in 850 misses a shard that has a tenth of the keys.
	probeReads         = 20          // So many of the keys are also read back.
	topologyInterval   = time.Minute // The probe is repeated, since shards can be added.
	topologyRetryDelay = time.Second

	// miniredis's pipe has no buffer, and stalls on a pipeline that it cannot read at once.
	probePipelineBytes = 4000
	delFramingBytes    = 24
)

var (
	//go:embed topology.lua
	topologyLua    string
	topologyScript = NewScript("topology", topologyLua)

	writeKeysCall = &Call{Script: topologyScript, Args: []any{"mark"}}
	sweepKeysCall = &Call{Script: topologyScript, Args: []any{"sweep"}}
	mgetCall      = &Call{Command: "mget"}
	delCall       = &Call{Command: "del"}
)

// A layout is what is known about how many servers an endpoint uses.
type layout = int32

const (
	unprobed layout = iota
	inconclusive
	oneServer
	severalServers // This finding is final, because a later probe could only miss a shard.
)

// A topology holds the findings of the topology probe, which tests whether one address is one
// server. A proxy runs a script on the shard of its first key, and reports no error for the other
// keys. So the probe writes many keys in one script, and checks that a DEL of each finds it. A
// proxy may also send plain reads to a replica, so the probe keeps its keys from being replicated,
// and reads some of them back.
type topology struct {
	keys      atomic.Int32    // This is the layout of the keys.
	reads     atomic.Int32    // This layout is severalServers if a plain read missed the primary.
	nextProbe monotime.Atomic // It is Forever while no probe is planned.
	probing   singleflight.Group
}

// Sharded reports whether keys may live on different servers, which is assumed until a topology
// probe shows otherwise. A script's keys must then share a hash tag. For the sake of proxies that
// ignore tags, scripts that share any key must also have the same first key.
func (e *Executor) Sharded() bool { return e.topology.keys.Load() != oneServer }

// HidesShards reports whether the client's one address is known to lead to several shards.
func (e *Executor) HidesShards() bool {
	return e.cluster == nil && e.topology.keys.Load() == severalServers
}

// ProbeTopology runs the first topology probe, unless one has ended already. Later probes follow
// by themselves. It returns only transient errors.
func (e *Executor) ProbeTopology() error {
	if e.topology.keys.Load() != unprobed {
		return nil
	}
	return e.probeTopologyNow()
}

// ProbeTopologySoon is ProbeTopology in the background.
func (e *Executor) ProbeTopologySoon() {
	if e.topology.keys.Load() == unprobed && e.topology.nextProbe.CompareAndSwap(monotime.Forever, monotime.Never) {
		e.probeTopologyIfDue(monotime.Now())
	}
}

// probeTopologyIfDue starts the next probe if its time has come. On Cluster it reloads the nodes.
func (e *Executor) probeTopologyIfDue(now monotime.Time) {
	due := e.topology.nextProbe.Load()
	if now < due || !e.topology.nextProbe.CompareAndSwap(due, now.Add(topologyInterval)) {
		return
	}
	if e.cluster != nil {
		e.cluster.startReload()
		return
	}
	e.tasks.Go(func() { _ = e.probeTopologyNow() })
}

// probeTopologyNow runs a probe or joins a running one, records the finding, and plans the next.
func (e *Executor) probeTopologyNow() error {
	t := &e.topology
	_, err, _ := t.probing.Do("", func() (any, error) {
		found, err := e.findLayout()
		switch {
		case IsTransient(err):
			t.nextProbe.Store(monotime.Now().Add(topologyRetryDelay))
			return nil, err
		case err != nil || found == severalServers:
			e.noteSharded(err)
		case found == oneServer:
			t.keys.CompareAndSwap(unprobed, oneServer)
			t.keys.CompareAndSwap(inconclusive, oneServer)
			t.nextProbe.Store(monotime.Now().Add(topologyInterval))
		default:
			t.keys.CompareAndSwap(unprobed, inconclusive)
			t.nextProbe.Store(monotime.Now().Add(topologyRetryDelay))
		}
		return nil, nil
	})
	return err
}

// noteSharded records that the endpoint has several shards. refusal is the error that showed it, if
// there was one.
func (e *Executor) noteSharded(refusal error) {
	e.topology.nextProbe.Store(monotime.Forever)
	if e.topology.keys.Swap(severalServers) != severalServers {
		e.opts.Logger.Info("corral: Redis may have several shards, so each script keeps to one slot", "refusal", refusal)
	}
}

// findLayout sends the commands of one probe.
func (e *Executor) findLayout() (layout, error) {
	keys := make([]string, probeKeys)
	var reads, dels []*Op
	for i := range keys {
		// The random part is a hash tag, and is also between colons, where some proxies hash.
		keys[i] = e.opts.ProbeKeyPrefix + ":{" + rand.Text()[:10] + ":}"
		dels = append(dels, &Op{Call: delCall, Keys: keys[i : i+1]})
		if e.opts.PlainReads && i < probeReads {
			reads = append(reads, &Op{Call: mgetCall, Keys: keys[i : i+1]})
		}
	}
	write := &Op{Call: writeKeysCall, Keys: keys}
	e.Do(write)
	if write.Err != nil {
		return inconclusive, write.Err
	}

	deleted := 0
	opsPerPipeline := max(probePipelineBytes/(len(keys[0])+delFramingBytes), 1)
	for ops := range slices.Chunk(slices.Concat(reads, dels), opsPerPipeline) {
		e.Do(ops...)
		for _, op := range ops {
			if op.Err != nil && (op.Call == delCall || IsTransient(op.Err)) {
				return inconclusive, op.Err
			}
			if op.Reply == int64(1) {
				deleted++
			}
		}
	}
	if deleted == probeKeys {
		if e.opts.PlainReads {
			e.noteProbeReads(reads, write.Reply == int64(1))
		}
		return oneServer, nil
	}

	// The other keys are on the first key's shard, unless they were evicted or their DEL ran twice.
	sweep := &Op{Call: sweepKeysCall, Keys: keys}
	e.Do(sweep)
	switch {
	case sweep.Reply != int64(0):
		return severalServers, sweep.Err
	case deleted >= probeKeys*3/4:
		return oneServer, nil
	}
	return inconclusive, nil
}

// noteProbeReads records whether plain reads reach the primary, given reads of keys that the
// primary is known to have had. The reads prove nothing unless the keys were kept from replicas.
func (e *Executor) noteProbeReads(reads []*Op, keptFromReplicas bool) {
	missed := slices.ContainsFunc(reads, func(read *Op) bool {
		values, _ := read.Reply.([]any)
		return len(values) != 1 || values[0] == nil
	})
	if keptFromReplicas && !missed {
		e.topology.reads.CompareAndSwap(unprobed, oneServer)
	} else if e.topology.reads.Swap(severalServers) != severalServers {
		e.opts.Logger.Info("corral: plain reads may not reach the primary, so every read is a script")
	}
}

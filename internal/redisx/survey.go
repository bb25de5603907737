package redisx

import (
	"crypto/rand"
	_ "embed" // for the script
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/corral/corral/internal/base/monotime"
)

const (
	surveyKeys  = 64          // a shard with a tenth of the keys gets none of them once in 850 surveys
	surveyReads = 20          // of those are also read
	surveyLife  = time.Minute // shards can be added
	surveyRetry = time.Second
	// miniredis's pipe has no buffer, and stalls on a pipeline that it cannot read at once.
	surveyPipelineBytes = 4000
	delFraming          = 24
)

var (
	//go:embed survey.lua
	surveyLua    string
	surveyScript = NewScript("survey", surveyLua)

	markCall  = &Call{Script: surveyScript, Args: []any{"mark"}}
	sweepCall = &Call{Script: surveyScript, Args: []any{"sweep"}}
	readCall  = &Call{Command: "mget"}
	delCall   = &Call{Command: "del"}
)

// A layout is what is known of where an endpoint keeps its keys.
type layout = int32

const (
	unsurveyed layout = iota
	unclear
	single
	split // for good: a later survey could only be fooled
)

// A survey finds out whether one address is one server. A proxy runs a script on its first key's
// shard and reports no error, so the test is whether keys that a script wrote are where the
// endpoint looks for each. A proxy may also send plain reads to a replica, which lacks those keys.
type survey struct {
	layout  atomic.Int32
	reads   atomic.Int32 // a layout: split if a plain read has gone to another server than the script
	due     atomic.Int64 // a mono.Time; Forever while none is planned
	running singleflight.Group
}

// Sharded reports whether keys may live on different servers, which is so until the endpoint has
// shown otherwise. A script's keys must then share a hash tag, and scripts that share a key must
// start with the same one, for a proxy that ignores tags.
func (l *Executor) Sharded() bool { return l.survey.layout.Load() != single }

// ProbeTopology returns once the endpoint has had its chance to show that it is one server.
func (l *Executor) ProbeTopology() error {
	if l.survey.layout.Load() != unsurveyed {
		return nil
	}
	return l.surveyNow()
}

// ProbeTopologySoon is Survey in the background.
func (l *Executor) ProbeTopologySoon() {
	if l.survey.layout.Load() == unsurveyed && l.survey.due.CompareAndSwap(int64(monotime.Forever), int64(monotime.Never)) {
		l.keepSurveyed(monotime.Now())
	}
}

// keepSurveyed starts the next survey, or on Cluster the next look at its nodes, if that is due.
func (l *Executor) keepSurveyed(now monotime.Time) {
	due := l.survey.due.Load()
	if int64(now) < due || !l.survey.due.CompareAndSwap(due, int64(now.Add(surveyLife))) {
		return
	}
	if l.cluster != nil {
		l.cluster.startReload()
		return
	}
	l.tasks.Go(func() { _ = l.surveyNow() })
}

func (l *Executor) surveyNow() error {
	_, err, _ := l.survey.running.Do("", func() (any, error) {
		found, err := l.findLayout()
		next := surveyLife
		switch {
		case IsTransient(err):
			l.survey.due.Store(int64(monotime.Now().Add(surveyRetry)))
			return nil, err
		case err != nil || found == split:
			l.noteSplit(err)
			return nil, nil
		case found == single:
			l.survey.layout.CompareAndSwap(unsurveyed, single)
			l.survey.layout.CompareAndSwap(unclear, single)
		default:
			l.survey.layout.CompareAndSwap(unsurveyed, unclear)
			next = surveyRetry
		}
		l.survey.due.Store(int64(monotime.Now().Add(next)))
		return nil, nil
	})
	return err
}

func (l *Executor) noteSplit(refusal error) {
	l.survey.due.Store(int64(monotime.Forever))
	if l.survey.layout.Swap(split) != split {
		l.opts.Logger.Info("corral: Redis may have several shards, so each script keeps to one slot", "refusal", refusal)
	}
}

func (l *Executor) findLayout() (layout, error) {
	keys := make([]string, surveyKeys)
	ops := make([]*Op, surveyReads+surveyKeys)
	reads, dels := ops[:surveyReads], ops[surveyReads:]
	for i := range keys {
		keys[i] = l.opts.Scratch + ":{" + rand.Text()[:10] + ":}" // it differs between colons too, which some proxies hash
		dels[i] = (&Op{Call: delCall, Keys: keys[i : i+1]})
		if i < surveyReads {
			reads[i] = &Op{Call: readCall, Keys: keys[i : i+1]}
		}
	}
	if !l.opts.PlainReads {
		ops = dels
	}
	mark := &Op{Call: markCall, Keys: keys}
	l.Do(mark)
	if mark.Err != nil {
		return unclear, mark.Err
	}
	found := 0
	for part := range slices.Chunk(ops, max(surveyPipelineBytes/(len(keys[0])+delFraming), 1)) {
		l.Do(part...)
		for _, op := range part {
			if op.Err != nil && (op.Call == delCall || IsTransient(op.Err)) {
				return unclear, op.Err
			} else if op.Reply == int64(1) {
				found++
			}
		}
	}
	if found == surveyKeys {
		if l.opts.PlainReads {
			l.noteReads(mark.Reply == int64(1), reads)
		}
		return single, nil
	}

	// The rest are on the first key's shard, unless they were evicted or their DEL ran twice.
	sweep := &Op{Call: sweepCall, Keys: keys}
	l.Do(sweep)
	switch {
	case sweep.Reply != int64(0):
		return split, sweep.Err
	case found >= surveyKeys*3/4:
		return single, nil
	}
	return unclear, nil
}

// noteReads judges the plain reads of keys that were all there to be deleted afterwards.
func (l *Executor) noteReads(unreplicated bool, reads []*Op) {
	missed := slices.ContainsFunc(reads, func(read *Op) bool {
		values, _ := read.Reply.([]any)
		return len(values) != 1 || values[0] == nil
	})
	if unreplicated && !missed {
		l.survey.reads.CompareAndSwap(unsurveyed, single)
	} else if l.survey.reads.Swap(split) != split {
		l.opts.Logger.Info("corral: plain reads may not reach the primary, so every read is a script")
	}
}

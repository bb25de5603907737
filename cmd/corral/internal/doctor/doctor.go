// Package doctor tries what the library needs of an endpoint, through the library's own link.
// It writes only scratch keys under the prefix, which have a TTL and which it removes.
package doctor

import (
	"context"
	"crypto/rand"
	_ "embed" // for the scripts
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/redisx"
)

var (
	//go:embed try.lua
	tryLua string
	//go:embed publish.lua
	publishLua string

	tryScript     = redisx.NewScript("try", tryLua)
	publishScript = redisx.NewPublishingScript("publish", publishLua)
)

// A Status is how a check went.
type Status string

// The statuses.
const (
	OK   Status = "ok"
	Warn Status = "warn" // the library works, at a cost
	Fail Status = "fail" // it lacks something that it needs
)

// A Finding is one result of a check. Found may quote Redis.
type Finding struct {
	Check  string `json:"check"`
	Status Status `json:"status"`
	Found  string `json:"found"`
	Cost   string `json:"cost,omitempty"` // both are set unless it is OK
	Change string `json:"change,omitempty"`
}

type exam struct {
	ctx      context.Context
	rdb      redis.UniversalClient
	prefix   string
	timeout  time.Duration
	link     *redisx.Executor
	warnings *warnings // the link's
	keys     []string  // scratch; one on each shard

	check    string
	findings []Finding
}

// Examine runs every check.
func Examine(ctx context.Context, rdb redis.UniversalClient, prefix string, timeout time.Duration) []Finding {
	e := &exam{ctx: ctx, rdb: rdb, prefix: prefix, timeout: timeout, warnings: new(warnings), check: "scripts"}
	var err error
	e.link, err = redisx.New(rdb, redisx.Options{Timeout: timeout, ReplicaWait: time.Second, Logger: slog.New(e.warnings), PlainReads: true, Scratch: prefix})
	if err != nil {
		e.fail(err.Error(), "Nothing works.", "Use one server, Sentinel or Cluster.")
		return e.findings
	}
	defer e.link.Close()
	surveyErr := e.link.ProbeTopology()
	e.chooseKeys()
	defer e.removeKeys()

	works := e.scripts()
	for _, c := range []struct {
		name    string
		run     func()
		scripts bool // it needs them
	}{
		{"acl", e.acl, true}, {"routing", func() { e.routing(surveyErr) }, true}, {"pub/sub", e.pubsub, true},
		{"eviction", e.eviction, false}, {"replicas", e.replicas, true}, {"latency", e.latency, true},
	} {
		e.check = c.name
		if ctx.Err() == nil && (works || !c.scripts) {
			c.run()
		}
	}
	return e.findings
}

// add leaves out what another primary has shown already.
func (e *exam) add(status Status, found, cost, change string) {
	if f := (Finding{e.check, status, found, cost, change}); !slices.Contains(e.findings, f) {
		e.findings = append(e.findings, f)
	}
}

func (e *exam) ok(found string)                 { e.add(OK, found, "", "") }
func (e *exam) warn(found, cost, change string) { e.add(Warn, found, cost, change) }
func (e *exam) fail(found, cost, change string) { e.add(Fail, found, cost, change) }

func (e *exam) scratchKey() string { return fmt.Sprintf("%s:{%s:}:doctor", e.prefix, rand.Text()[:10]) }

func (e *exam) chooseKeys() {
	const hiddenShardKeys, clusterTries = 32, 4096
	byNode := make(map[string]string)
	if cluster, ok := e.rdb.(*redis.ClusterClient); ok {
		for range clusterTries {
			key := e.scratchKey()
			node, err := cluster.MasterForKey(e.ctx, key)
			if err != nil {
				break
			}
			byNode[node.Options().Addr] = key
		}
	}
	e.keys = slices.Collect(maps.Values(byNode))
	for len(e.keys) == 0 || e.link.HidesShards() && len(e.keys) < hiddenShardKeys {
		e.keys = append(e.keys, e.scratchKey())
	}
}

func (e *exam) removeKeys() {
	e.onEachShard(&redisx.Call{Command: "del"})
}

func (e *exam) onEachShard(call *redisx.Call) []*redisx.Op {
	ops := make([]*redisx.Op, len(e.keys))
	for i := range e.keys {
		ops[i] = &redisx.Op{Call: call, Keys: e.keys[i : i+1]}
	}
	e.link.Do(ops...)
	return ops
}

// info returns a section of each primary's INFO.
func (e *exam) info(section string) (all []map[string]string, err error) {
	var mu sync.Mutex
	ask := func(ctx context.Context, node *redis.Client) error {
		sections, err := node.InfoMap(ctx, section).Result()
		mu.Lock()
		defer mu.Unlock()
		all = slices.AppendSeq(all, maps.Values(sections))
		return err
	}
	switch rdb := e.rdb.(type) {
	case *redis.ClusterClient:
		err = rdb.ForEachMaster(e.ctx, ask)
	case *redis.Client:
		err = ask(e.ctx, rdb)
	}
	return all, err
}

// warnings is a slog.Handler that keeps the last warning.
type warnings struct {
	mu   sync.Mutex
	last string
}

func (*warnings) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelWarn }
func (w *warnings) WithAttrs([]slog.Attr) slog.Handler             { return w }
func (w *warnings) WithGroup(string) slog.Handler                  { return w }

func (w *warnings) Handle(_ context.Context, r slog.Record) error {
	w.swap(r.Message)
	return nil
}

func (w *warnings) swap(message string) (last string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	last, w.last = w.last, message
	return last
}

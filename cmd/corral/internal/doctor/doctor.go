// Package doctor implements corral doctor. It checks that a Redis endpoint offers what the library
// needs, by trying each feature through the library's own executor. Run lists the checks. They
// write only scratch keys under the prefix, which have a TTL and are removed afterwards.
package doctor

import (
	"context"
	"crypto/rand"
	_ "embed" // The scripts are embedded.
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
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

// A Status is the outcome of a check.
type Status string

// These are the outcomes of a check.
const (
	OK   Status = "ok"
	Warn Status = "warn" // The library works, at a cost.
	Fail Status = "fail" // Something that the library needs is missing.
)

// A Finding is one result of a check. Found may quote Redis, and so a password. Unless the Status
// is OK, Cost says what the problem costs, and Change how to fix it.
type Finding struct {
	Check  string `json:"check"`
	Status Status `json:"status"`
	Found  string `json:"found"`
	Cost   string `json:"cost,omitempty"`
	Change string `json:"change,omitempty"`
}

type checker struct {
	ctx         context.Context
	rdb         redis.UniversalClient
	prefix      string
	timeout     time.Duration
	executor    *redisx.Executor
	lastWarning lastWarning
	keys        []string // There is a scratch key on each shard.

	check    string // check is the name of the running check.
	findings []Finding
}

// Run runs every check, and returns the findings.
func Run(ctx context.Context, rdb redis.UniversalClient, prefix string, timeout time.Duration) []Finding {
	c := &checker{ctx: ctx, rdb: rdb, prefix: prefix, timeout: timeout, check: "scripts"}
	var err error
	c.executor, err = redisx.New(rdb, redisx.Options{
		Timeout: timeout, ReplicaWait: time.Second, Logger: slog.New(&c.lastWarning), PlainReads: true, ProbeKeyPrefix: prefix,
	})
	if err != nil {
		c.fail(err.Error(), "Nothing works.", "Use one server, Sentinel or Cluster.")
		return c.findings
	}
	defer c.executor.Close()
	probeErr := c.executor.ProbeTopology()
	c.chooseKeys()
	defer c.onEachShard(&redisx.Call{Command: "del"})

	scriptsWork := c.scripts()
	for _, check := range []struct {
		name   string
		run    func()
		canRun bool
	}{
		{"acl", c.acl, scriptsWork},
		{"routing", func() { c.routing(probeErr) }, scriptsWork},
		{"pub/sub", c.pubsub, scriptsWork},
		{"eviction", c.eviction, true},
		{"replicas", c.replicas, scriptsWork},
		{"latency", c.latency, scriptsWork},
	} {
		if check.canRun && ctx.Err() == nil {
			c.check = check.name
			check.run()
		}
	}
	return c.findings
}

// add records a finding of the running check, unless another primary has given the same one.
func (c *checker) add(status Status, found, cost, change string) {
	f := Finding{c.check, status, found, cost, change}
	if !slices.Contains(c.findings, f) {
		c.findings = append(c.findings, f)
	}
}

func (c *checker) ok(found string)                 { c.add(OK, found, "", "") }
func (c *checker) warn(found, cost, change string) { c.add(Warn, found, cost, change) }
func (c *checker) fail(found, cost, change string) { c.add(Fail, found, cost, change) }

func (c *checker) scratchKey() string {
	return fmt.Sprintf("%s:{%s:}:doctor", c.prefix, rand.Text()[:10])
}

// chooseKeys picks a scratch key for each primary of a Cluster. Behind a proxy that hides its
// shards, it picks enough random keys to be likely to reach them all.
func (c *checker) chooseKeys() {
	const hiddenShardKeys, clusterTries = 32, 4096
	byNode := make(map[string]string)
	if cluster, ok := c.rdb.(*redis.ClusterClient); ok {
		for range clusterTries {
			key := c.scratchKey()
			node, err := cluster.MasterForKey(c.ctx, key)
			if err != nil {
				break
			}
			byNode[node.Options().Addr] = key
		}
	}
	c.keys = slices.Collect(maps.Values(byNode))
	for len(c.keys) == 0 || c.executor.HidesShards() && len(c.keys) < hiddenShardKeys {
		c.keys = append(c.keys, c.scratchKey())
	}
}

// onEachShard runs call on each scratch key, and returns the finished ops.
func (c *checker) onEachShard(call *redisx.Call) []*redisx.Op {
	ops := make([]*redisx.Op, len(c.keys))
	for i := range c.keys {
		ops[i] = &redisx.Op{Call: call, Keys: c.keys[i : i+1]}
	}
	c.executor.Do(ops...)
	return ops
}

// info returns a section of each primary's INFO.
func (c *checker) info(section string) (all []map[string]string, err error) {
	var mu sync.Mutex
	query := func(ctx context.Context, node *redis.Client) error {
		sections, err := node.InfoMap(ctx, section).Result()
		mu.Lock()
		defer mu.Unlock()
		all = slices.AppendSeq(all, maps.Values(sections))
		return err
	}
	switch rdb := c.rdb.(type) {
	case *redis.ClusterClient:
		err = rdb.ForEachMaster(c.ctx, query)
	case *redis.Client:
		err = query(c.ctx, rdb)
	}
	return all, err
}

// A lastWarning is a slog.Handler that keeps the message of the executor's last warning.
type lastWarning struct{ message atomic.Value }

func (*lastWarning) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelWarn }
func (w *lastWarning) WithAttrs([]slog.Attr) slog.Handler             { return w }
func (w *lastWarning) WithGroup(string) slog.Handler                  { return w }

func (w *lastWarning) Handle(_ context.Context, r slog.Record) error {
	w.message.Store(r.Message)
	return nil
}

// take returns the message, or "", and forgets it.
func (w *lastWarning) take() string {
	message, _ := w.message.Swap("").(string)
	return message
}

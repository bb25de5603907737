package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/redisx"
)

var (
	tryCall = &redisx.Call{Script: tryScript}
	// trivialCall runs a script that writes, but needs no other command than SET and TIME.
	trivialCall = &redisx.Call{Script: tryScript, Args: []any{"time"}}

	// reachedKey matches the errors that an allowed command gets from the scratch string.
	reachedKey = regexp.MustCompile(`WRONGTYPE|not an integer`)
)

// requirements lists the commands that the library's scripts run, by what it costs to lack them.
// In their arguments, K stands for the scratch key.
var requirements = []struct {
	status   Status
	cost     string
	commands string
}{
	{Fail, "Caches cannot store or invalidate.",
		"time, mget K, get K, del K, setrange K 0 x, pttl K, pexpire K 30000, hget K f, hmget K f, hset K f v, hdel K f"},
	{Warn, "Redis copies large values twice.", "strlen K"},
	{Warn, "MaxFleetLoads does nothing, a cycle of loaders across instances lasts until LoadTimeout, and fair locks fail.",
		"zadd K 0 m, zrem K m, zscore K m, zrank K m, zrange K 0 0, zrangebyscore K 0 0"},
	{Warn, "Locks fail, or lose their order. Caches do not need these.",
		"exists K, incr K, hlen K, hexists K f, hgetall K, lindex K 0, llen K, lrange K 0 0, lrem K 0 v, lpush K v, rpush K v, " +
			"linsert K before v v, persist K, zcount K 0 0"},
}

// scripts checks that every shard runs a script that writes, and reports whether they do.
func (c *checker) scripts() bool {
	const cost = "Caches keep nothing in Redis and deliver no writes, and locks are unavailable. Checks that need scripts were left out."
	var err error
	for _, op := range c.onEachShard(trivialCall) {
		err = cmp.Or(err, op.Err)
	}
	if err == nil { // The server may have had that script cached, and then EVAL has not been tried.
		err = c.rdb.Eval(c.ctx, "return 1", c.keys[:1]).Err()
	}
	if err != nil {
		c.fail(err.Error(), cost, c.fixFor(err))
		return false
	}
	c.ok("they run, and may write")
	return true
}

// fixFor returns what to change when a script fails with err.
func (c *checker) fixFor(err error) string {
	text := err.Error()
	switch {
	case strings.Contains(text, "READONLY") || strings.Contains(text, "read only"):
		return "Give the primary's address: this is a replica."
	case strings.Contains(text, "OOM"):
		return "Raise maxmemory, or for a cache set maxmemory-policy allkeys-lru."
	case strings.Contains(text, "NOREPLICAS"):
		return "Bring back a replica: there are fewer than min-replicas-to-write."
	case strings.Contains(text, "MISCONF"):
		return "Fix the server's disk: its saves fail."
	case strings.HasPrefix(text, "MOVED"):
		return "Use a Cluster client, and grant +cluster|slots +cluster|shards."
	case redisx.IsTransient(err):
		return "Bring back the server or shard that does not reply."
	case redis.IsPermissionError(err) || strings.Contains(text, "can't run") || strings.Contains(text, "ACL"):
		return fmt.Sprintf("Grant ~%s:* +eval +evalsha +set.", c.prefix)
	}
	return "Turn on Lua scripts. If this is a Sentinel, add ?master_name=NAME to the URL."
}

// acl checks that the user may run the commands, and use the keys, of caches and locks.
func (c *checker) acl() {
	before := len(c.findings)
	for _, need := range requirements {
		if refused, cause := c.refused(need.commands); cause != nil {
			found := fmt.Sprintf("refused: %s (%v)", strings.Join(refused, " "), cause)
			c.add(need.status, found, need.cost, "Grant +"+strings.Join(refused, " +")+".")
		}
	}
	if c.executor.SupportsPlainReads() && redis.IsPermissionError(c.rdb.Do(c.ctx, "getex", c.keys[0]).Err()) {
		c.warn("refused: getex", "An L2 hit with no concurrent reads is about a tenth slower.", "Grant +getex.")
	}
	for _, keyPrefix := range []string{"corral_lock_", "redisson_lock_"} {
		if redis.IsPermissionError(c.rdb.PTTL(c.ctx, keyPrefix+"doctor").Err()) {
			c.warn("refused: the keys of locks", "Locks fail. Caches do not need these.",
				"Grant ~corral_lock_* ~redisson_lock_*, and the locks' own names.")
		}
	}
	if len(c.findings) == before {
		c.ok("the commands of caches and locks are allowed")
	}
}

// refused returns the names of the commands that fail, and the first error. It tries every shard,
// because each has an ACL of its own.
func (c *checker) refused(commands string) (names []string, cause error) {
	for command := range strings.SplitSeq(commands, ", ") {
		var ops []*redisx.Op
		for i, key := range c.keys {
			op := &redisx.Op{Call: tryCall, Keys: c.keys[i : i+1]}
			for word := range strings.FieldsSeq(command) {
				op.Args = append(op.Args, strings.ReplaceAll(word, "K", key))
			}
			ops = append(ops, op)
		}
		c.executor.Do(ops...)
		for _, op := range ops {
			if text, _ := op.Reply.(string); text != "" && !reachedKey.MatchString(text) {
				op.Err = errors.New(text)
			}
			if op.Err != nil {
				names = append(names, strings.Fields(command)[0])
				cause = cmp.Or(cause, op.Err)
				break
			}
		}
	}
	return names, cause
}

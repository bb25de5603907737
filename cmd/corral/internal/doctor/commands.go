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
	tryCall    = &redisx.Call{Script: tryScript}
	scriptCall = &redisx.Call{Script: tryScript, Args: []any{"time"}}

	// What the scratch string says to a command that is allowed.
	reachedKey = regexp.MustCompile(`WRONGTYPE|not an integer`)
)

// needs lists commands with their arguments, in which K is the key.
var needs = []struct {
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

// scripts reports whether every shard runs one that writes.
func (e *exam) scripts() bool {
	const cost = "Caches keep nothing in Redis and deliver no writes, and locks are unavailable. Checks that need scripts were left out."
	for _, op := range e.onEachShard(scriptCall) {
		if op.Err != nil {
			e.fail(op.Err.Error(), cost, e.cure(op.Err))
			return false
		}
	}
	// A script that the server has cached has shown nothing of EVAL.
	if err := e.rdb.Eval(e.ctx, "return 1", e.keys[:1]).Err(); err != nil {
		e.fail(err.Error(), cost, e.cure(err))
		return false
	}
	e.ok("they run, and may write")
	return true
}

func (e *exam) cure(err error) string {
	switch text := err.Error(); {
	case strings.Contains(text, "READONLY") || strings.Contains(text, "read only"):
		return "Give the primary's address: this is a replica."
	case strings.Contains(text, "OOM"):
		return "Raise maxmemory, or for a cache set maxmemory-policy allkeys-lru."
	case strings.Contains(text, "NOREPLICAS"):
		return "Bring back a replica: there are fewer than min-replicas-to-write."
	case strings.Contains(text, "MISCONF"):
		return "Mend the server's disk: its saves fail."
	case strings.HasPrefix(text, "MOVED"):
		return "Use a Cluster client, and grant +cluster|slots +cluster|shards."
	case redisx.IsTransient(err):
		return "Bring back the server or shard that does not answer."
	case redis.IsPermissionError(err) || strings.Contains(text, "can't run") || strings.Contains(text, "ACL"):
		return fmt.Sprintf("Grant ~%s:* +eval +evalsha +set.", e.prefix)
	}
	return "Turn on Lua scripts. If this is a Sentinel, add ?master_name=NAME to the URL."
}

func (e *exam) acl() {
	before := len(e.findings)
	for _, need := range needs {
		if refused, cause := e.refused(need.commands); cause != nil {
			e.add(need.status, fmt.Sprintf("refused: %s (%v)", strings.Join(refused, " "), cause), need.cost, "Grant +"+strings.Join(refused, " +")+".")
		}
	}
	if e.link.SupportsPlainReads() && redis.IsPermissionError(e.rdb.Do(e.ctx, "getex", e.keys[0]).Err()) {
		e.warn("refused: getex", "A lone hit in Redis is about a tenth slower.", "Grant +getex.")
	}
	for _, family := range []string{"corral_lock_", "redisson_lock_"} {
		if redis.IsPermissionError(e.rdb.PTTL(e.ctx, family+"doctor").Err()) {
			e.warn("refused: the keys of locks", "Locks fail. Caches do not need these.", "Grant ~corral_lock_* ~redisson_lock_*, and the locks' own names.")
		}
	}
	if len(e.findings) == before {
		e.ok("the commands of caches and locks are allowed")
	}
}

// refused tries commands on every shard, as each has an ACL of its own.
func (e *exam) refused(commands string) (names []string, cause error) {
	for command := range strings.SplitSeq(commands, ", ") {
		var ops []*redisx.Op
		for i, key := range e.keys {
			op := &redisx.Op{Call: tryCall, Keys: e.keys[i : i+1]}
			for word := range strings.FieldsSeq(command) {
				op.Args = append(op.Args, strings.ReplaceAll(word, "K", key))
			}
			ops = append(ops, op)
		}
		e.link.Do(ops...)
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

// Package directory keeps the names of all caches under a key prefix in one Redis hash, so that
// Client.DeleteTags can reach caches which this process has not opened. Package l2 has one
// Directory for each Client. To list a cache is to add its name. Read directory.go first.
//
// Redis can lose the hash, and the previous release does not list its caches with tags. Four rules
// make up for that:
//
//   - A cache with tags is listed before it uses L2. Its Client checks that it is still listed,
//     every second and at least four times per MaxLag (listing.go).
//   - A cache that is listed only after a tag delete has relied on the directory is cleared, since
//     that delete missed it. All instances that list it meanwhile request the Clear with the same
//     token, so only the first takes effect.
//   - The first process to delete tags through a new directory adds the caches that SCAN finds.
//   - If Strict instances may have outlived an earlier directory, a tag delete gives them time to
//     list their caches in the new one (tagged.go).
//
// Behind a proxy, where the corral command cannot SCAN, caches without tags are listed too.
package directory

import (
	"context"
	"embed"
	"errors"
	"log/slog"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/singleflight"

	"github.com/corral/corral/internal/l2/lua"
	"github.com/corral/corral/internal/redisx"
	"github.com/corral/corral/internal/redisx/pubsub"
)

// namesPerCall bounds the names in one run of a script, and so how long that run holds up Redis.
const namesPerCall = 256

var (
	//go:embed *.lua
	luaFiles embed.FS

	addScript      = redisx.NewScript("directory-add", lua.Load(luaFiles, "add.lua"))
	markDoneScript = redisx.NewScript("directory-mark-done", lua.Load(luaFiles, "mark_done.lua"))
	taggedScript   = redisx.NewScript("directory-tagged", lua.Load(luaFiles, "tagged.lua"))

	errBadReply = errors.New("the directory of caches gave a reply that cannot be read")

	validName = regexp.MustCompile(`^[A-Za-z0-9._-]{1,128}$`)
)

// Key returns the Redis key of the hash. directory.lua describes its fields.
func Key(prefix string) string { return prefix + ":{:caches}" }

// StrictChannel returns the channel to which an instance subscribes once it has listed a Strict
// cache. Subscriptions survive the loss of the hash, so directory.lua counts them.
func StrictChannel(prefix string) string { return Key(prefix) + ":strict" }

// IsName reports whether a cache can have that name.
func IsName(name string) bool { return validName.MatchString(name) }

// distinctNames sorts texts, and drops duplicates and invalid cache names.
func distinctNames(texts []string) []string {
	slices.Sort(texts)
	return slices.DeleteFunc(slices.Compact(texts), func(text string) bool { return !IsName(text) })
}

// Config describes a Client to its Directory.
type Config struct {
	Redis    redis.UniversalClient
	Executor *redisx.Executor
	Hub      *pubsub.Hub
	Prefix   string
	Timeout  time.Duration
	Logger   *slog.Logger
	// Closing ends when the Client starts to close.
	Closing context.Context
	// OpenCaches describes the Client's open caches.
	OpenCaches func() []Cache
	// ClearOnce takes a token for each cache name. It clears each cache, which need not be open,
	// unless that has already been done with the same token.
	ClearOnce func(tokens map[string]string) error
}

// A Cache describes an open cache.
type Cache struct {
	Name   string
	Tagged bool
	Strict bool
	MaxLag time.Duration
}

// A Directory is one Client's access to the hash. It is safe for concurrent use.
type Directory struct {
	Config
	checker checker

	scans       singleflight.Group
	scanRefusal atomic.Pointer[scanRefusal] // scanRefusal is nil until Redis refuses a SCAN.
	scanFailure atomic.Pointer[scanFailure] // scanFailure is nil until an outage ends a SCAN.

	mu       sync.Mutex
	strictID string // strictID is the hash's ID in the latest reply, if the hash had a Strict cache.
}

// An addResult is the result of adding names.
type addResult struct {
	id       string            // id is the hash's ID at the first call of the script.
	versions []string          // versions has the hash's version after each call.
	toClear  map[string]string // toClear maps each cache that missed a tag delete to its Clear's token.
}

// add adds names to the hash. With no names, it only reads the hash's ID and version.
func (d *Directory) add(names []string, tagged, strict bool) (addResult, error) {
	result := addResult{toClear: make(map[string]string)}
	for i, op := range d.runInChunks(addScript, []any{tagged, strict}, names) {
		reply, err := d.readReply(op, 4)
		if err != nil {
			return addResult{}, err
		}
		if i == 0 {
			result.id, _ = reply[0].(string)
		}
		version, _ := reply[2].(string)
		result.versions = append(result.versions, version)
		for pairs, _ := reply[3].([]any); len(pairs) >= 2; pairs = pairs[2:] {
			name, _ := pairs[0].(string)
			result.toClear[name], _ = pairs[1].(string)
		}
	}
	return result, nil
}

// markDone sets fields of the hash to "ok", unless the hash with that ID has been lost.
func (d *Directory) markDone(id string, fields []string) error {
	for _, op := range d.runInChunks(markDoneScript, []any{id}, fields) {
		if op.Err != nil {
			return op.Err
		}
	}
	return nil
}

// runInChunks runs script at least once, each time with args and then some of items.
func (d *Directory) runInChunks(script *redisx.Script, args []any, items []string) (ops []*redisx.Op) {
	for len(ops) == 0 || len(items) > 0 {
		op := d.newOp(script, args...)
		n := min(len(items), namesPerCall)
		for _, item := range items[:n] {
			op.Args = append(op.Args, item)
		}
		items = items[n:]
		ops = append(ops, op)
	}
	d.Executor.Do(ops...)
	return ops
}

// newOp returns an op with the arguments of directory.lua, and then args.
func (d *Directory) newOp(script *redisx.Script, args ...any) *redisx.Op {
	_, onCluster := d.Redis.(*redis.ClusterClient)
	d.mu.Lock()
	defer d.mu.Unlock()
	shared := []any{d.strictID, relistTime.Milliseconds(), onCluster}
	call := &redisx.Call{Script: script, Nonce: true}
	return &redisx.Op{Call: call, Keys: []string{Key(d.Prefix)}, Args: append(shared, args...)}
}

// readReply returns op's reply, which must have the given length. A reply starts with the hash's ID
// and whether it has a Strict cache. readReply remembers both, so that after a loss it can tell the
// new hash that Strict instances may be running.
func (d *Directory) readReply(op *redisx.Op, length int) ([]any, error) {
	if op.Err != nil {
		return nil, op.Err
	}
	reply, _ := op.Reply.([]any)
	if len(reply) != length {
		return nil, errBadReply
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.strictID = ""
	if reply[1] == int64(1) {
		d.strictID, _ = reply[0].(string)
	}
	return reply, nil
}

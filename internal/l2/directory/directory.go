// Package directory keeps the names of the caches under a prefix in one Redis hash, so that a
// process can delete tags in caches that it has not opened.
//
// Redis can lose the hash, and an older release does not write to it. Four rules make up for that:
//
//   - A cache with tags is listed before it uses L2, and its Client checks that it still is, each
//     second and at least four times per MaxLag (keeper.go).
//   - A cache that is listed only after tags have been deleted by the directory is cleared, since
//     those deletes have missed it. Every instance that lists it meanwhile asks for that Clear with
//     the same token, so that only the first takes effect.
//   - The first process to delete tags by a new directory adds the caches that SCAN finds.
//   - If Strict instances may have outlived an earlier directory, a tag delete gives them time to
//     list their caches in the new one (tagged.go).
//
// Behind a proxy, where the corral command cannot SCAN, caches without tags are listed too.
package directory

import (
	"context"
	_ "embed" // for the scripts
	"errors"
	"log/slog"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/redisx"
	"github.com/corral/corral/internal/redisx/pubsub"
)

// namesPerCall bounds how long one script that writes holds up Redis.
const namesPerCall = 256

var (
	//go:embed directory.lua
	directoryLua string
	//go:embed add.lua
	addLua string
	//go:embed mark.lua
	markLua string
	//go:embed tagged.lua
	taggedLua string

	addCall    = &redisx.Call{Script: redisx.NewScript("directory-add", directoryLua, addLua), Nonce: true}
	markCall   = &redisx.Call{Script: redisx.NewScript("directory-mark", directoryLua, markLua), Nonce: true}
	taggedCall = &redisx.Call{Script: redisx.NewScript("directory-tagged", directoryLua, taggedLua), Nonce: true}

	errBadReply = errors.New("the directory of caches gave a reply that cannot be read")

	validName = regexp.MustCompile(`^[A-Za-z0-9._-]{1,128}$`)
)

// Key returns the Redis key of the hash. directory.lua describes its fields.
func Key(prefix string) string { return prefix + ":{:caches}" }

// StrictChannel returns the channel to which an instance subscribes once it has listed a Strict
// cache. Subscriptions outlive the hash, so directory.lua counts them.
func StrictChannel(prefix string) string { return Key(prefix) + ":strict" }

// IsName reports whether a cache can have that name.
func IsName(name string) bool { return validName.MatchString(name) }

// distinctNames sorts texts, and drops repeats and those that no cache can be called.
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
	// ClearOnce clears caches, which need not be open, once for each token. The map is by name.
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
	keeper  keeper
	scanner scanner

	mu       sync.Mutex
	strictID string // The id of the hash in the latest reply, if that hash had a Strict cache.
}

// A listing is the outcome of adding names.
type listing struct {
	id      string            // The hash had this id at first.
	stamps  []string          // It had these stamps, one for each call of the script.
	toClear map[string]string // These caches may have missed a tag delete. The values are tokens.
}

// add adds names to the hash. With no names, it only reads the id and the stamp.
func (d *Directory) add(names []string, tagged, strict bool) (listing, error) {
	ops := d.inChunks(addCall, []any{tagged, strict}, names)
	d.Executor.Do(ops...)

	result := listing{toClear: make(map[string]string)}
	for i, op := range ops {
		reply, err := d.readReply(op, 4)
		if err != nil {
			return listing{}, err
		}
		if i == 0 {
			result.id, _ = reply[0].(string)
		}
		stamp, _ := reply[2].(string)
		result.stamps = append(result.stamps, stamp)
		for pairs, _ := reply[3].([]any); len(pairs) >= 2; pairs = pairs[2:] {
			name, _ := pairs[0].(string)
			result.toClear[name], _ = pairs[1].(string)
		}
	}
	return result, nil
}

// mark sets fields of the hash to "ok", unless the hash with that id has been lost.
func (d *Directory) mark(id string, fields []string) error {
	ops := d.inChunks(markCall, []any{id}, fields)
	d.Executor.Do(ops...)
	for _, op := range ops {
		if op.Err != nil {
			return op.Err
		}
	}
	return nil
}

// inChunks returns at least one op of call. Each has args, and then its share of words.
func (d *Directory) inChunks(call *redisx.Call, args []any, words []string) []*redisx.Op {
	var ops []*redisx.Op
	for len(ops) == 0 || len(words) > 0 {
		op := d.newOp(call, args...)
		n := min(len(words), namesPerCall)
		for _, word := range words[:n] {
			op.Args = append(op.Args, word)
		}
		words = words[n:]
		ops = append(ops, op)
	}
	return ops
}

// newOp returns an op with the arguments of directory.lua, and then args.
func (d *Directory) newOp(call *redisx.Call, args ...any) *redisx.Op {
	_, onCluster := d.Redis.(*redis.ClusterClient)
	d.mu.Lock()
	defer d.mu.Unlock()
	shared := []any{d.strictID, relistTime.Milliseconds(), onCluster}
	return &redisx.Op{Call: call, Keys: []string{Key(d.Prefix)}, Args: append(shared, args...)}
}

// readReply returns op's reply, which must have that many items. It remembers what the first two
// say, so that it can tell a later hash that Strict instances may be running.
func (d *Directory) readReply(op *redisx.Op, items int) ([]any, error) {
	if op.Err != nil {
		return nil, op.Err
	}
	reply, _ := op.Reply.([]any)
	if len(reply) != items {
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

// namesIn returns the names in a list that a script returned.
func namesIn(reply any) []string {
	items, _ := reply.([]any)
	names := make([]string, len(items))
	for i, item := range items {
		names[i], _ = item.(string)
	}
	return distinctNames(names)
}

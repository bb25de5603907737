// Package directory keeps the names of the caches under a prefix in one Redis hash, so that a
// process can delete tags in caches that it has not opened.
//
// Redis can lose the hash, and an older release does not write to it. Three rules make up for that:
//
//   - A cache with tags is listed before it uses L2, and its Client checks each second that it
//     still is (keeper.go).
//   - A cache that is listed only after tags have been deleted by the directory is cleared, since
//     those deletes have missed it. Every instance that lists it meanwhile asks for that Clear with
//     the same token, so that only the first takes effect.
//   - The first process to delete tags by a new directory adds the caches that SCAN finds. If it
//     cannot, it gives the Clients that are running time to list theirs (tagged.go).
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

	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/wake"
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

	addCall    = &link.Call{Script: link.NewScript("directory-add", directoryLua, addLua), Nonce: true}
	markCall   = &link.Call{Script: link.NewScript("directory-mark", directoryLua, markLua), Nonce: true}
	taggedCall = &link.Call{Script: link.NewScript("directory-tagged", directoryLua, taggedLua), Nonce: true}

	errBadReply = errors.New("the directory of caches gave a reply that cannot be read")

	validName = regexp.MustCompile(`^[A-Za-z0-9._-]{1,128}$`)
)

// Key returns the Redis key of the hash. directory.lua describes its fields.
func Key(prefix string) string { return prefix + ":{:caches}" }

// IsName reports whether a cache can have that name.
func IsName(name string) bool { return validName.MatchString(name) }

// distinctNames sorts texts, and drops repeats and those that no cache can be called.
func distinctNames(texts []string) []string {
	slices.Sort(texts)
	return slices.DeleteFunc(slices.Compact(texts), func(text string) bool { return !IsName(text) })
}

// Config describes a Client to its Directory.
type Config struct {
	Redis   redis.UniversalClient
	Link    *link.Link
	Hub     *wake.Hub
	Prefix  string
	Timeout time.Duration
	Logger  *slog.Logger
	// Closing ends when the Client starts to close.
	Closing context.Context
	// OpenCaches returns the names of the Client's open caches, with and without tags.
	OpenCaches func() (tagged, untagged []string)
	// ClearOnce clears caches, which need not be open, once for each token. The map is by name.
	ClearOnce func(tokens map[string]string) error
}

// A Directory is one Client's access to the hash. It is safe for concurrent use.
type Directory struct {
	Config
	keeper  keeper
	scanner scanner

	mu     sync.Mutex
	lastID string // The id of the hash in the latest reply. A change shows that Redis lost it.
}

// A listing is the outcome of adding names.
type listing struct {
	id      string            // The hash had this id at first.
	stamps  []string          // It had these stamps, one for each call of the script.
	toClear map[string]string // These caches may have missed a tag delete. The values are tokens.
}

// add adds names to the hash. With no names, it only reads the id and the stamp.
func (d *Directory) add(names []string, tagged bool) (listing, error) {
	ops := d.inChunks(addCall, []any{d.lastSeenID(), tagged}, names)
	d.Link.Do(ops...)

	result := listing{toClear: make(map[string]string)}
	for i, op := range ops {
		reply, err := d.readReply(op, 3)
		if err != nil {
			return listing{}, err
		}
		if i == 0 {
			result.id, _ = reply[0].(string)
		}
		stamp, _ := reply[1].(string)
		result.stamps = append(result.stamps, stamp)
		for pairs, _ := reply[2].([]any); len(pairs) >= 2; pairs = pairs[2:] {
			name, _ := pairs[0].(string)
			result.toClear[name], _ = pairs[1].(string)
		}
	}
	return result, nil
}

// mark sets fields of the hash to "ok", unless the hash with that id has been lost.
func (d *Directory) mark(id string, fields []string) error {
	ops := d.inChunks(markCall, []any{id}, fields)
	d.Link.Do(ops...)
	for _, op := range ops {
		if op.Err != nil {
			return op.Err
		}
	}
	return nil
}

// inChunks returns at least one op of call. Each has args, and then its share of words.
func (d *Directory) inChunks(call *link.Call, args []any, words []string) []*link.Op {
	var ops []*link.Op
	for len(ops) == 0 || len(words) > 0 {
		op := &link.Op{Call: call, Keys: []string{Key(d.Prefix)}, Args: slices.Clone(args)}
		n := min(len(words), namesPerCall)
		for _, word := range words[:n] {
			op.Args = append(op.Args, word)
		}
		words = words[n:]
		ops = append(ops, op)
	}
	return ops
}

// readReply returns op's reply, which must have that many items, and remembers the id in the first.
func (d *Directory) readReply(op *link.Op, items int) ([]any, error) {
	if op.Err != nil {
		return nil, op.Err
	}
	reply, _ := op.Reply.([]any)
	if len(reply) != items {
		return nil, errBadReply
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.lastID, _ = reply[0].(string)
	return reply, nil
}

func (d *Directory) lastSeenID() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.lastID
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

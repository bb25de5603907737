package lock

import (
	_ "embed" // for the scripts
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/corral/corral/internal/link"
)

var (
	//go:embed common.lua
	commonLua string
	//go:embed prolong.lua
	prolongLua string

	prolongScript = link.NewScript("prolong", prolongLua)
	kinds         = []*kind{simpleKind, reentrantKind, fencedKind, fairKind, readKind, writeKind}
)

const (
	maxNameBytes = 1024
	// redissonChannel is where the release of a plain hash lock is published.
	redissonChannel = "redisson_lock__channel:"
	// usualPoll is how often a subscribed waiter looks, in case a message was lost.
	usualPoll = 3 * time.Second
)

// A kind is what sets one sort of lock apart.
type kind struct {
	name    string
	script  *link.Script
	channel string                           // before the name's tag
	keys    func(tag, owner string) []string // beyond the lock and the latch; may be nil
	suffix  string                           // of an owner
	poll    time.Duration
	// family is shared by the kinds that are one lock in Redis, and re-enter each
	// other. It is empty for a kind without re-entry.
	family string
	// inTurns says that a Client's waiters queue locally, and only the first asks Redis.
	inTurns bool
}

// calls are a kind's script, once for each operation.
type calls struct{ acquire, release, force, peek link.Call }

func newCalls() map[*kind]*calls {
	all := make(map[*kind]*calls)
	for _, k := range kinds {
		call := func(operation string) link.Call {
			return link.Call{Script: k.script, Args: []any{operation}, Replicated: operation == "acquire"}
		}
		all[k] = &calls{call("acquire"), call("release"), call("force"), call("peek")}
	}
	return all
}

// A member is one named lock of a Mutex.
type member struct {
	client  *Client
	kind    *kind
	name    string
	tag     string // the name as it stands in other keys, which puts them in its slot
	channel string
}

func (c *Client) mutex(k *kind, name string) *Mutex {
	tag, err := tagOf(name)
	return &Mutex{members: []*member{{c, k, name, tag, k.channel + tag}}, err: err}
}

func tagOf(name string) (string, error) {
	if name == "" {
		return "", errors.New("corral/lock: the name is empty")
	}
	if len(name) > maxNameBytes {
		return "", fmt.Errorf("corral/lock: a name of %d bytes is over the limit of %d", len(name), maxNameBytes)
	}
	_, afterBrace, braced := strings.Cut(name, "{")
	switch {
	case braced && strings.Index(afterBrace, "}") > 0:
		return name, nil
	case !braced && !strings.Contains(name, "}"):
		return "{" + name + "}", nil
	}
	return "", fmt.Errorf("corral/lock: the braces in name %q form no hash tag, so its keys would lie in different Cluster slots", name)
}

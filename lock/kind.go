package lock

import (
	"embed"
	"strings"
	"time"

	"github.com/corral/corral/internal/keys/lockname"
	"github.com/corral/corral/internal/redisx"
)

// Simple returns the classic lock: the string key name, set with NX to a random token. It is not
// reentrant. It can share a name with other SET NX locks, but not with Redisson's.
//
// For every kind of lock, name is used as the Redis key unchanged, and may have up to 1024 bytes.
// If it has braces that form no hash tag, every call on the Mutex returns an error.
func (c *Client) Simple(name string) *Mutex { return c.mutex(simpleKind, name) }

// Reentrant returns the same lock as Redisson's getLock(name).
func (c *Client) Reentrant(name string) *Mutex { return c.mutex(reentrantKind, name) }

// Fenced returns the same lock as Redisson's getFencedLock(name). It is a Reentrant lock whose
// [Token] rises each time it is acquired. The token counter stays in Redis permanently.
func (c *Client) Fenced(name string) *Mutex { return c.mutex(fencedKind, name) }

// Fair returns the same lock as Redisson's getFairLock(name). Waiters get it in the order in which
// they reached Redis. A waiter that dies delays the others by about five seconds.
//
// A waiter renews its position in the queue every second. If it is dropped while still alive, it
// returns to its old position among the Go waiters. Any waiter that finds the lock free wakes the
// head of the queue. The queue's keys expire an hour after its last deadline, unless only Java
// waiters are left, in which case they do not expire.
func (c *Client) Fair(name string) *Mutex { return c.mutex(fairKind, name) }

// ReadWrite returns the two sides of the same lock as Redisson's getReadWriteLock(name). A writer
// may also take the read side, by passing its lease's context. A reader cannot upgrade: if it asks
// for the write side, it waits for itself.
//
// While a Go writer waits, each new Go reader gives way to it for up to three seconds. Re-entries
// and a writer's own reads never give way. After a writer's turn, readers and writers compete on
// equal terms.
func (c *Client) ReadWrite(name string) (read, write *Mutex) {
	return c.mutex(readKind, name), c.mutex(writeKind, name)
}

// A kind describes one type of lock.
type kind struct {
	name          string
	calls         map[string]*redisx.Call // calls has one call of the kind's script for each operation.
	channelPrefix string
	ownerSuffix   string
	// pollInterval is how often a subscribed waiter tries, in case a message was lost.
	pollInterval time.Duration
	// reentryGroup is the same for kinds that are one lock in Redis, and so can re-enter each
	// other. It is empty for a kind without re-entry.
	reentryGroup string
	// implies is a weaker kind that a holder of this kind does not need to acquire as well.
	implies *kind

	queuesLocally  bool // A Client's waiters take turns, and only the first sends tries.
	recordsWaiters bool // Redis records waiters, so one that gives up must send a release.
	handsOver      bool // A release can hand the lock to the same Client's next waiter.
}

const (
	defaultPollInterval = 3 * time.Second
	// fairAllowance is how long each try keeps a fair waiter in the queue. It must equal
	// ALLOWANCE_MS in fair_queue.lua.
	fairAllowance = 5 * time.Second
)

var (
	simpleKind = &kind{
		name: "simple", calls: newScriptCalls("simple", ""), channelPrefix: lockname.SimpleChannel,
		pollInterval:  100 * time.Millisecond, // Other SET NX locks publish nothing on release.
		queuesLocally: true, handsOver: true,
	}
	reentrantKind = &kind{
		name: "reentrant", calls: newScriptCalls("reentrant", ""), channelPrefix: lockname.HashChannel,
		pollInterval: defaultPollInterval, reentryGroup: "hash", queuesLocally: true, handsOver: true,
	}
	fencedKind = &kind{
		name: "fenced", calls: reentrantKind.calls, channelPrefix: lockname.HashChannel, implies: reentrantKind,
		pollInterval: defaultPollInterval, reentryGroup: "hash", queuesLocally: true, handsOver: true,
	}
	fairKind = &kind{
		name: "fair", calls: newScriptCalls("fair", lua("fair_queue")), channelPrefix: lockname.HashChannel,
		pollInterval: fairAllowance / 5, reentryGroup: "hash", implies: reentrantKind, recordsWaiters: true,
	}
	readKind = &kind{
		name: "read", calls: newScriptCalls("read", lua("readwrite")), channelPrefix: lockname.ReadWriteChannel,
		pollInterval: defaultPollInterval, reentryGroup: "read",
	}
	writeKind = &kind{
		name: "write", calls: newScriptCalls("write", lua("readwrite")), channelPrefix: lockname.ReadWriteChannel,
		pollInterval: defaultPollInterval, reentryGroup: "write", implies: readKind,
		ownerSuffix: lockname.WriterSuffix, queuesLocally: true, recordsWaiters: true,
	}

	// kinds lists each kind after the one that it implies.
	kinds = []*kind{simpleKind, reentrantKind, fencedKind, fairKind, readKind, writeKind}
)

//go:embed *.lua
var luaFiles embed.FS

func lua(name string) string {
	source, err := luaFiles.ReadFile(name + ".lua")
	if err != nil {
		panic(err)
	}
	return string(source)
}

// These are the operations of every kind's script. common.lua describes them.
const opAcquire, opRelease, opForce, opPeek, opCleanup = "acquire", "release", "force", "peek", "cleanup"

// newScriptCalls builds a kind's script from common.lua, the Lua in helpers, and <name>.lua.
func newScriptCalls(name, helpers string) map[string]*redisx.Call {
	script := redisx.NewPublishingScript(name, redisx.PrimaryLua, lua("common"), helpers, lua(name))
	calls := make(map[string]*redisx.Call)
	for _, operation := range []string{opAcquire, opRelease, opForce, opPeek, opCleanup} {
		calls[operation] = &redisx.Call{Script: script, Args: []any{operation}, Replicated: operation == opAcquire}
	}
	return calls
}

// A namedLock is one name and kind of lock on one Client. A Mutex has one, or several for a Multi.
type namedLock struct {
	client  *Client
	kind    *kind
	name    string
	tag     string // The lock's other keys contain the tag, which puts them in its Cluster slot.
	channel string
}

func (c *Client) mutex(k *kind, name string) *Mutex {
	name = strings.Clone(name) // The name may point into a request's buffer, which a lease outlasts.
	parsed, err := lockname.Parse(name)
	l := &namedLock{client: c, kind: k, name: name, tag: parsed.Tag, channel: k.channelPrefix + parsed.Tag}
	return &Mutex{locks: []*namedLock{l}, err: err}
}

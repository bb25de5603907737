package lock

import (
	"embed"
	"strings"
	"time"

	"github.com/corral/corral/internal/keys/lockname"
	"github.com/corral/corral/internal/redisx"
)

var (
	//go:embed *.lua
	luaFiles embed.FS

	prolongScript = redisx.NewScript("prolong", redisx.PrimaryLua, lua("prolong"))
	kinds         = []*kind{simpleKind, reentrantKind, fencedKind, fairKind, readKind, writeKind}
)

// usualPoll is how often a subscribed waiter looks, in case a message was lost.
const usualPoll = 3 * time.Second

// A kind is one sort of lock. Each is declared in its own file, with its rules.
type kind struct {
	rules
	name    string
	calls   *calls
	channel string // before the name's tag
	suffix  string // of an owner
	poll    time.Duration
	// family is shared by the kinds that are one lock in Redis, and re-enter each
	// other. It is empty for a kind without re-entry.
	family   string
	includes *kind // a lesser kind that its holder has no need of

	inTurns     bool // a Client's waiters queue locally, and only the first asks Redis
	keepsPlaces bool // Redis knows of the waiters, so one that gives up must say so
	relayed     bool // its waiters also share a channel of their Client's
	passes      bool // a release can give it to the first of the Client's own waiters
	shared      bool // others hold it too, and can shorten its expiry
	mayBeSilent bool // other libraries release it without a message
	hasToken    bool
}

// rules are the steps in which kinds differ. A kind embeds plainRules, and replaces its own.
type rules interface {
	// moreKeys returns the script's keys beyond the lock and the latch.
	moreKeys(m *member, owner string) []string
	// waitsOn returns the channel on which owner hears of a release.
	waitsOn(channel, owner string) string
	// acquireArgs returns the last arguments of an acquire. A pointer would put ct on the heap.
	acquireArgs(ct contender) []any
	// renewedKeys picks, of the script's keys, those of prolong.lua.
	renewedKeys(keys []string) []string
	// checkReentry says why outer cannot be re-entered on these terms, if it cannot.
	checkReentry(outer *hold, t terms) error
}

type plainRules struct{}

func (plainRules) moreKeys(*member, string) []string { return nil }
func (plainRules) waitsOn(channel, _ string) string  { return channel }
func (plainRules) acquireArgs(contender) []any       { return nil }
func (plainRules) renewedKeys(keys []string) []string {
	return []string{keys[0], keys[1], keys[0], keys[0]}
}
func (plainRules) checkReentry(*hold, terms) error { return nil }

func lua(name string) string {
	source, err := luaFiles.ReadFile(name + ".lua")
	if err != nil {
		panic(err)
	}
	return string(source)
}

// calls are a kind's script, once for each operation.
type calls struct{ acquire, release, force, peek, tidy redisx.Call }

// newCalls joins a kind's script: a start that needs no helpers, the common ones, its own, and the
// file called name.
func newCalls(name, start, helpers string) *calls {
	script := redisx.NewPublishingScript(name, start, redisx.PrimaryLua, lua("common"), helpers, lua(name))
	call := func(operation string) redisx.Call {
		return redisx.Call{Script: script, Args: []any{operation}, Replicated: operation == "acquire"}
	}
	return &calls{call("acquire"), call("release"), call("force"), call("peek"), call("tidy")}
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
	name = strings.Clone(name) // It may point into a request's buffer, which a lease can outlast.
	n, err := lockname.Parse(name)
	return &Mutex{members: []*member{{c, k, name, n.Tag, k.channel + n.Tag}}, err: err}
}

func (m *member) names() lockname.Name { return lockname.Name{Key: m.name, Tag: m.tag} }

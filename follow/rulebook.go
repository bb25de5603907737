package follow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/follow/internal/relay"
	"github.com/corral/corral/follow/internal/source"
	"github.com/corral/corral/internal/cacheaccess"
	"github.com/corral/corral/internal/l2"
)

// A rulebook is a Follower's rules, by table and by cache. It is its source's feed.Sink.
type rulebook struct {
	rules   []*rule
	tables  []source.Table
	byTable [][]*rule
	targets []*target

	maxKeys   int
	onFailure func(*rule, error)
	life      context.Context // It ends when the Follower closes, and no rule is then waited for.
	sender    *relay.Sender

	progress atomic.Int64 // It rises with each change that is read, and each round.
	hung     atomic.Bool  // A rule has hung since the last round began.

	isRelayed   bool     // Its rows come from the leader, and not from the database.
	unrelayable sync.Map // It maps each *rule that has read a column that was not relayed to its error.
}

type rule struct {
	Rule
	id                string // the same on every instance that has it
	tableAt, targetAt int
	keysAt            int // where its columns start among the table's Keys
	guard             *guard
}

// problemAt returns why the catalogue does not let r work.
func (r *rule) problemAt(point source.Snapshot) error {
	table := point.Tables[r.tableAt]
	if table.Err != nil {
		return table.Err
	}
	return cmp.Or(table.KeyErrs[r.keysAt:][:len(r.columns)]...)
}

// A target is a cache that rules keep.
type target struct {
	cacheaccess.Cache
	rules []*rule
	ids   []string
}

func newRulebook(opts Options, rules []Rule) (*rulebook, error) {
	if len(rules) == 0 {
		return nil, errors.New("there are no rules")
	}
	b := &rulebook{maxKeys: opts.MaxKeys}
	for i, r := range rules {
		switch {
		case r.cache.View == nil:
			return nil, fmt.Errorf("rule %d has no cache", i+1)
		case r.err != nil:
			return nil, fmt.Errorf("%s: %w", r.describe(), r.err)
		case r.cache.Closed():
			return nil, cache.ErrClosed
		}
		b.add(&rule{Rule: r, guard: &guard{limit: callLimit}})
	}
	return b, nil
}

func (b *rulebook) add(r *rule) {
	r.tableAt = slices.IndexFunc(b.tables, func(t source.Table) bool { return t.TableName == r.table })
	if r.tableAt < 0 {
		r.tableAt, b.tables, b.byTable = len(b.tables), append(b.tables, source.Table{TableName: r.table}), append(b.byTable, nil)
	}
	r.targetAt = slices.IndexFunc(b.targets, func(t *target) bool { return t.View == r.cache.View })
	if r.targetAt < 0 {
		r.targetAt, b.targets = len(b.targets), append(b.targets, &target{Cache: r.cache})
	}
	t, table := b.targets[r.targetAt], &b.tables[r.tableAt]
	r.keysAt = len(table.Keys)
	t.rules = append(t.rules, r)
	table.Keys = append(table.Keys, r.columns...)
	b.rules, b.byTable[r.tableAt] = append(b.rules, r), append(b.byTable[r.tableAt], r)
}

// identify gives each rule its id, among those of a group of followers.
func (b *rulebook) identify(group string) {
	for _, t := range b.targets {
		for _, r := range t.rules {
			for alike := 0; r.id == "" || slices.Contains(t.ids, r.id); alike++ { // functions cannot be told apart, only counted
				r.id = digest(group, t.Prefix, t.Name, r.table.Schema, r.table.Name, r.method, strconv.Itoa(alike))
			}
			t.ids = append(t.ids, r.id)
		}
	}
}

// digest names rules and schemas in Redis, so its output must never change.
func digest(parts ...string) string {
	return strconv.FormatUint(xxhash.Sum64(fmt.Appendf(nil, "%q", parts)), 16)
}

// eachTarget runs do for all targets at once, each with its Client kept open.
func (b *rulebook) eachTarget(do func(int, *target) error) error {
	errs := make([]error, len(b.targets))
	var running sync.WaitGroup
	for i, t := range b.targets {
		if one := func() { errs[i] = t.use(func() error { return do(i, t) }) }; i < len(b.targets)-1 {
			running.Go(one)
		} else {
			one()
		}
	}
	running.Wait()
	return cmp.Or(errs...)
}

func (t *target) use(do func() error) error {
	if !t.Tasks.Enter() {
		return cache.ErrClosed
	}
	defer t.Tasks.Leave()
	return unavailable(do())
}

func unavailable(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %s", cache.ErrUnavailable, err.Error())
}

// remove does not wait for Strict readers: no writer waits for it. What fails stays pending.
func (t *target) remove(r *l2.Removal) error {
	w := new(l2.Write)
	r.ApplyTo(t.L2, w)
	if w.Err == nil {
		return nil
	}
	return t.L2.EndWrite(t.Tasks.Ctx, w)
}

// changes are what one transaction removes.
type changes struct {
	book     *rulebook
	removals []l2.Removal       // by target; nil until there are any
	relay    *relay.Transaction // It is nil unless other instances subscribe.
	cutShort bool               // The Follower closed during a rule's call, so removals are missing.
}

func (b *rulebook) Begin() source.Changes { return &changes{book: b, relay: b.sender.Begin()} }

func (c *changes) from(r *rule) *l2.Removal {
	if c.removals == nil {
		c.removals = make([]l2.Removal, len(c.book.targets))
	}
	return &c.removals[r.targetAt]
}

func (c *changes) Row(table int, before, after *source.Row) {
	c.book.progress.Add(1)
	if c.relay.Wants(table) {
		c.applyAndRelay(table, before, after)
		return
	}
	for _, r := range c.book.byTable[table] {
		switch {
		case c.from(r).All:
		case c.book.isRelayed:
			c.applyRelayed(r, before, after)
		default:
			removal, err := r.apply(c.book.life, r.guard, before, after)
			c.add(r, removal, err)
		}
	}
}

// add takes the outcome of a rule's call.
func (c *changes) add(r *rule, removal l2.Removal, err error) {
	if err != nil && c.book.life.Err() != nil {
		c.cutShort = true
		return
	}
	c.from(r).Add(&removal, c.book.maxKeys)
	if errors.Is(err, errHung) {
		c.book.hung.Store(true)
	}
	if err != nil {
		c.book.onFailure(r, fmt.Errorf("%s failed, so that cache was cleared: %w", r.describe(), err))
	}
}

func (c *changes) Table(table int) {
	c.book.progress.Add(1)
	c.relay.Table(table)
	for _, r := range c.book.byTable[table] {
		*c.from(r) = l2.Removal{All: true}
	}
}

func (c *changes) Len() (n int) {
	for i := range c.removals {
		n += c.removals[i].Len()
		if c.removals[i].All {
			n++
		}
	}
	return n + c.relay.Len()
}

func (b *rulebook) Deliver(transactions ...source.Changes) error {
	const unlimited = 1 << 29 // the source bounds what it has at once
	sums := make([]l2.Removal, len(b.targets))
	for _, tx := range transactions {
		// Nothing is confirmed after Close, so the next leader makes these removals, or clears.
		if tx.(*changes).cutShort {
			return ErrClosed
		}
		b.sender.Deliver(tx.(*changes).relay)
		for i, removal := range tx.(*changes).removals {
			if removal.Len() > b.maxKeys {
				removal.Compact(b.maxKeys)
			}
			sums[i].Add(&removal, unlimited)
		}
	}
	return b.eachTarget(func(i int, t *target) error {
		sums[i].Compact(unlimited)
		return t.remove(&sums[i])
	})
}

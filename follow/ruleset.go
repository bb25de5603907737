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

// A ruleSet holds a Follower's rules, grouped by table and by cache. It implements source.Sink, in
// transaction.go.
type ruleSet struct {
	all     []*boundRule
	tables  []source.Table
	byTable [][]*boundRule
	caches  []*followedCache

	maxKeys   int
	onFailure func(*boundRule, error)
	ctx       context.Context // ctx is the Follower's. Once it ends, no rule is waited for.
	sender    *relay.Sender

	progress atomic.Int64 // progress counts changes and checkpoint passes, to detect a stall.
	hung     atomic.Bool  // A rule has hung since the last checkpoint pass began.

	isRelayed bool     // The rows come from the leader's relay, and not from the database.
	suspended sync.Map // suspended has an error for each *boundRule that needs an unrelayed column.
}

// A boundRule is a Rule as part of a ruleSet.
type boundRule struct {
	Rule
	id         string // The ID is the same on every instance that has the rule.
	tableIndex int
	cacheIndex int
	keysIndex  int // The rule's columns start at this index in its table's Keys.
	guard      *guard
}

// catalogError returns why the database's catalogue, as of a barrier, keeps r from working, or nil.
func (r *boundRule) catalogError(barrier source.BarrierResult) error {
	table := barrier.Tables[r.tableIndex]
	if table.Err != nil {
		return table.Err
	}
	return cmp.Or(table.KeyErrs[r.keysIndex:][:len(r.columns)]...)
}

// A followedCache is a cache with its rules.
type followedCache struct {
	cacheaccess.Cache
	rules   []*boundRule
	ruleIDs []string
}

func newRuleSet(opts Options, rules []Rule) (*ruleSet, error) {
	if len(rules) == 0 {
		return nil, errors.New("there are no rules")
	}
	s := &ruleSet{maxKeys: opts.MaxKeys}
	for i, r := range rules {
		switch {
		case r.cache.View == nil:
			return nil, fmt.Errorf("rule %d has no cache", i+1)
		case r.err != nil:
			return nil, fmt.Errorf("%s: %w", r.describe(), r.err)
		case r.cache.Closed():
			return nil, cache.ErrClosed
		}
		s.add(&boundRule{Rule: r, guard: new(guard)})
	}
	return s, nil
}

// add adds r to the set, and sets r's indexes.
func (s *ruleSet) add(r *boundRule) {
	s.all = append(s.all, r)

	r.tableIndex = slices.IndexFunc(s.tables, func(t source.Table) bool { return t.TableName == r.table })
	if r.tableIndex < 0 {
		r.tableIndex = len(s.tables)
		s.tables = append(s.tables, source.Table{TableName: r.table})
		s.byTable = append(s.byTable, nil)
	}
	table := &s.tables[r.tableIndex]
	r.keysIndex = len(table.Keys)
	table.Keys = append(table.Keys, r.columns...)
	s.byTable[r.tableIndex] = append(s.byTable[r.tableIndex], r)

	r.cacheIndex = slices.IndexFunc(s.caches, func(c *followedCache) bool { return c.View == r.cache.View })
	if r.cacheIndex < 0 {
		r.cacheIndex = len(s.caches)
		s.caches = append(s.caches, &followedCache{Cache: r.cache})
	}
	c := s.caches[r.cacheIndex]
	c.rules = append(c.rules, r)
}

// assignIDs gives each rule its ID. Functions cannot be compared, so rules that differ only in
// their functions are told apart by their order.
func (s *ruleSet) assignIDs(electionName string) {
	for _, c := range s.caches {
		for _, r := range c.rules {
			for n := 0; r.id == "" || slices.Contains(c.ruleIDs, r.id); n++ {
				r.id = digest(electionName, c.Prefix, c.Name, r.table.Schema, r.table.Name,
					r.fingerprint, strconv.Itoa(n))
			}
			c.ruleIDs = append(c.ruleIDs, r.id)
		}
	}
}

// digest hashes parts. Digests are stored in Redis, so the result must never change.
func digest(parts ...string) string {
	return strconv.FormatUint(xxhash.Sum64(fmt.Appendf(nil, "%q", parts)), 16)
}

// eachCache calls do for all caches concurrently, under whileOpen, and returns the first error.
func (s *ruleSet) eachCache(do func(int, *followedCache) error) error {
	errs := make([]error, len(s.caches))
	var running sync.WaitGroup
	for i, c := range s.caches {
		call := func() { errs[i] = c.whileOpen(func() error { return do(i, c) }) }
		if i < len(s.caches)-1 {
			running.Go(call)
		} else {
			call()
		}
	}
	running.Wait()
	return cmp.Or(errs...)
}

// whileOpen keeps the cache's Client from closing while it calls do. It returns cache.ErrClosed if
// the Client has closed, and reports an error from do as cache.ErrUnavailable.
func (c *followedCache) whileOpen(do func() error) error {
	if !c.Tasks.Enter() {
		return cache.ErrClosed
	}
	defer c.Tasks.Leave()
	return unavailable(do())
}

func unavailable(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %s", cache.ErrUnavailable, err.Error())
}

// remove applies a removal to the cache. A removal that fails stays pending, and is retried. remove
// does not wait for Strict readers, since no writer is waiting for the follower.
func (c *followedCache) remove(removal *l2.Removal) error {
	w := new(l2.Write)
	removal.ApplyTo(c.L2, w)
	if w.Err == nil {
		return nil
	}
	return c.L2.EndWrite(c.Tasks.Ctx, w)
}

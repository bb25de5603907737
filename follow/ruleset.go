package follow

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sync/errgroup"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/follow/internal/source"
	"github.com/corral/corral/internal/cacheaccess"
	"github.com/corral/corral/internal/l2"
)

// A ruleSet holds a Follower's rules, grouped by table and by cache.
type ruleSet struct {
	rules   []*boundRule
	tables  []source.Table
	byTable [][]*boundRule
	caches  []*followedCache
}

// A boundRule is a Rule as part of a ruleSet.
type boundRule struct {
	Rule
	id         string // The ID is the same on every instance that has the rule.
	tableIndex int
	cacheIndex int
	keysIndex  int // The rule's columns start at this index in its table's Keys.
	guard      *guard

	// A relayed rule that reads a column which the leader has not sent is suspended for the rest of
	// the term. It then gets no checkpoints, so MaxLag bounds its entries. A clear at each change
	// would empty the cache for the other instances too.
	isRelayed  bool
	suspension atomic.Pointer[error]
}

// problemAt returns why r is suspended, or cannot work with its table as of a barrier, or nil.
func (r *boundRule) problemAt(barrier source.BarrierResult) error {
	table := barrier.Tables[r.tableIndex]
	if table.Err != nil {
		return table.Err
	}
	err := cmp.Or(table.KeyErrs[r.keysIndex:][:len(r.columns)]...)
	if suspension := r.suspension.Load(); err == nil && suspension != nil {
		return *suspension
	}
	return err
}

// A followedCache is a cache with its rules.
type followedCache struct {
	cacheaccess.Cache
	rules   []*boundRule
	ruleIDs []string
}

func newRuleSet(rules []Rule) (s ruleSet, _ error) {
	if len(rules) == 0 {
		return s, errors.New("there are no rules")
	}
	for i, r := range rules {
		switch {
		case r.cache.View == nil:
			return s, fmt.Errorf("rule %d has no cache", i+1)
		case r.err != nil:
			return s, fmt.Errorf("%s: %w", r.describe(), r.err)
		case r.cache.Closed():
			return s, cache.ErrClosed
		}
		s.add(&boundRule{Rule: r, guard: new(guard)})
	}
	return s, nil
}

// add adds r to the set, and sets r's indexes.
func (s *ruleSet) add(r *boundRule) {
	s.rules = append(s.rules, r)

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
	c.ruleIDs = append(c.ruleIDs, r.id)
}

// assignIDs gives each rule its ID. Functions cannot be compared, so rules that differ only in
// their functions are told apart by their order.
func (s *ruleSet) assignIDs(electionName string) {
	for _, c := range s.caches {
		for i, r := range c.rules {
			for n := 0; r.id == "" || slices.Contains(c.ruleIDs, r.id); n++ {
				r.id = digest(electionName, c.Prefix, c.Name, r.table.Schema, r.table.Name,
					r.fingerprintWithIgnored(), strconv.Itoa(n))
			}
			c.ruleIDs[i] = r.id
		}
	}
}

// digest hashes parts. Digests are stored in Redis, so the result must never change.
func digest(parts ...string) string {
	return strconv.FormatUint(xxhash.Sum64(fmt.Appendf(nil, "%q", parts)), 16)
}

// eachCache calls do for all caches concurrently, under whileOpen, and returns the first error.
func (s *ruleSet) eachCache(do func(int, *followedCache) error) error {
	var group errgroup.Group
	for i, c := range s.caches {
		group.Go(func() error {
			return c.whileOpen(func() error { return do(i, c) })
		})
	}
	return group.Wait()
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
	return c.L2.EndWrite(c.Tasks.Ctx, w) // After a failure, EndWrite only starts the retries.
}

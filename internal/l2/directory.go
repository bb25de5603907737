package l2

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"github.com/corral/corral/internal/l2/directory"
)

// DirectoryOf returns the directory of c, which must come from Connect. It is for the corral
// command.
func DirectoryOf(c Conn) *directory.Directory { return c.(*conn).directory }

func (c *Config) forDirectory() directory.Cache {
	return directory.Cache{Name: c.Name, Tagged: c.Tagged, Strict: c.View.Strict, MaxLag: c.View.MaxLag}
}

// openCaches describes the open caches, for the directory.
func (c *conn) openCaches() []directory.Cache {
	c.mu.RLock()
	defer c.mu.RUnlock()
	open := make([]directory.Cache, 0, len(c.caches))
	for _, r := range c.caches {
		open = append(open, r.forDirectory())
	}
	return open
}

// clearOnce clears caches by name, for the directory, which tries again after an error.
func (c *conn) clearOnce(tokens map[string]string) error {
	names := slices.Collect(maps.Keys(tokens))
	errs := make([]error, len(names))
	c.inEach(names, func(i int, r *redisL2) {
		errs[i] = r.ledger.ClearOnce(tokens[r.Name])
	})
	return cmp.Or(errs...)
}

// inEach calls write for all the named caches at once, so that their commands share pipelines.
func (c *conn) inEach(names []string, write func(i int, r *redisL2)) {
	var writes sync.WaitGroup
	for i, r := range c.openForWrites(names) {
		writes.Go(func() {
			defer r.ledger.Close()
			write(i, r)
		})
	}
	writes.Wait()
}

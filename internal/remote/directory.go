package remote

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"github.com/corral/corral/internal/directory"
)

// DirectoryOf returns the directory of c, which must come from Connect. It is for the corral command.
func DirectoryOf(c Conn) *directory.Directory { return c.(*conn).directory }

// openCaches returns the names of the open caches, for the directory.
func (c *conn) openCaches() (tagged, untagged []string) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for name, r := range c.caches {
		if r.Tagged {
			tagged = append(tagged, name)
		} else {
			untagged = append(untagged, name)
		}
	}
	return tagged, untagged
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

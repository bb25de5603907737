package remote

import (
	"maps"
	"slices"
)

// Unlist keeps c's caches out of the directory, for an onlooker that must change nothing.
func Unlist(c Conn) {
	if c, ok := c.(*conn); ok {
		c.directory.Close()
	}
}

func (c *conn) cacheNames() []string {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Collect(maps.Keys(c.caches))
}

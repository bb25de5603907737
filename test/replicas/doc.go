// Package replicas tests caches whose loaders read a real PostgreSQL standby that is behind its
// primary.
package replicas

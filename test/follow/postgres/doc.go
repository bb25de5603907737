// Package postgres has only tests: those of follow/postgres that run a fleet of caches over real
// PostgreSQL. Read harness_test.go first. The tests that need no fleet are beside follow/postgres.
package postgres

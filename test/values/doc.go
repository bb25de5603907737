// Package values tests promise 9 of docs/promises.md: a value comes back from a cache as it went
// in. Each test sends values through two instances that share a Redis, and checks whether they are
// stored there or kept in L1 alone. Read pair_test.go first.
//
// The tests are in this module so that the types of GORM, pgx and other libraries stay out of
// Corral's go.mod.
package values

// Package outbox has only tests: those of follow/outbox on real servers, which are here so that
// MySQL's driver stays out of the library's go.mod.
package outbox

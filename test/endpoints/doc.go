// Package endpoints is test code alone. It holds one suite of the promises to every kind of
// endpoint that can be started on loopback, and forces the faults of hosted ones.
//
//	go test -v ./test/endpoints
//
// That runs them all, and skips by name those whose program is not on PATH: nutcracker,
// valkey-server and kvrocks. docs/production.md has the results by product.
package endpoints

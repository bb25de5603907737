// Package endpoints is all test code. It runs one suite of the library's promises against every
// kind of Redis endpoint that can be started on loopback, and reproduces the faults of hosted ones.
// Start reading at endpoints_test.go.
//
//	go test -v ./test/endpoints
//
// This command runs every endpoint, and skips those whose program is not on PATH: nutcracker,
// valkey-server and kvrocks. docs/production.md has the results by product.
package endpoints

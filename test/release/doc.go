// Package release has the tests that keep a release's word: its API only grows,
// and the code in its docs compiles.
package release

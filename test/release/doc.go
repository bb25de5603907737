// Package release has the tests of the project as a whole. They check that the API only grows, that
// this release can share a Redis and a database with earlier ones, that the code in the docs
// compiles, and that the source follows the project's layout and style.
package release

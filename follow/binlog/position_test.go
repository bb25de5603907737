package binlog

import (
	"testing"
)

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// Redis stores these bytes, and the next release must be able to resume from them.
func TestCheckpointFormat(t *testing.T) {
	const stored, server = "abc123/12/1700000000/4567", 0xabc123
	want := position{number: 12, created: 1700000000, offset: 4567}
	equal(t, "the encoded position", want.encode(server), stored)

	got, ok := decodePosition(stored, server)
	equal(t, "the position decodes", ok, true)
	equal(t, "the decoded position", got, want)

	_, ok = decodePosition(stored, server+1)
	equal(t, "another server's position decodes", ok, false)
}

func TestFilesAreOrderedByNumber(t *testing.T) {
	last, err := parsePosition("my.host-bin.999999", "900")
	equal(t, "the error", err, nil)
	next, err := parsePosition("my.host-bin.1000000", "4")
	equal(t, "the error", err, nil)
	equal(t, "the order", [2]bool{last.before(next), next.before(last)}, [2]bool{true, false})
}

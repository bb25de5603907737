// Package notification is the format of the messages that caches publish. A hint only
// saves time: whoever waits for one also has a timer.
//
// A message is "<cache name> <kind> <body>".
package notification

import "strings"

// Kinds of hint.
const (
	LogRecord      = "r" // the body is a ledger record
	LogRecords     = "m" // it is several, in a row
	LockReleased   = "w" // the load locks of the IDs in the body have been freed
	StrictAck      = "a" // the slowest Strict reader has caught up, or one has come or gone
	PermitsGranted = "p" // the claims in the body have got places among MaxFleetLoads
	Follower       = "f" // it is for the followers of a database, whose topic stands in place of a cache's name
)

// Channel returns the one channel of all caches under a key prefix.
func Channel(prefix string) string { return prefix + ":hints" }

// Split takes a message apart.
func Split(message string) (cache, kind, body string) {
	cache, rest, _ := strings.Cut(message, " ")
	kind, body, _ = strings.Cut(rest, " ")
	return cache, kind, body
}

// Package notification defines the pub/sub messages that the instances of a cache send each other.
// A notification only saves time: whoever waits for one also has a timer, in case it is lost.
//
// A message is "<cache name> <kind> <body>". Lua scripts publish the messages, and package l2
// receives them and passes each to the package that handles its kind.
package notification

import "strings"

// These are the kinds of notification. An instance ignores any other kind.
const (
	LogRecord      = "r" // The body is a record of the invalidation log.
	LogRecords     = "m" // The body is several consecutive records.
	LockReleased   = "w" // The body is the IDs of keys whose load locks were released.
	StrictAck      = "a" // The slowest Strict reader has advanced, or a reader has joined or left.
	PermitsGranted = "p" // The body names the requests that got permits under MaxFleetLoads.
	Overload       = "o" // The body is a signal that the cache is limiting its loads.
	Follower       = "f" // The message is for database followers. A topic replaces the cache name.
)

// Channel returns the channel that all caches under a key prefix share.
func Channel(prefix string) string { return prefix + ":hints" }

// Split returns the parts of a message.
func Split(message string) (cache, kind, body string) {
	cache, rest, _ := strings.Cut(message, " ")
	kind, body, _ = strings.Cut(rest, " ")
	return cache, kind, body
}

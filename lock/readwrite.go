package lock

import (
	_ "embed" // for the scripts

	"github.com/corral/corral/internal/link"
)

var (
	//go:embed read.lua
	readLua string
	//go:embed write.lua
	writeLua string
)

const readWriteChannel = "redisson_rwlock:"

var (
	readKind = &kind{
		name: "read", script: link.NewScript("read", commonLua, readLua), channel: readWriteChannel, poll: usualPoll, family: "read",
		keys: func(tag, owner string) []string { return []string{tag + ":" + owner + ":rwlock_timeout:1"} },
	}
	writeKind = &kind{
		name: "write", script: link.NewScript("write", commonLua, writeLua), channel: readWriteChannel, poll: usualPoll, family: "write",
		suffix: ":write", inTurns: true,
	}
)

// ReadWrite returns the two sides of the same lock as Redisson's
// getReadWriteLock(name). Writers have no priority. A writer may also take the read
// side, with its lease's context; a reader that asks for the write side waits for itself.
func (c *Client) ReadWrite(name string) (read, write *Mutex) {
	return c.mutex(readKind, name), c.mutex(writeKind, name)
}

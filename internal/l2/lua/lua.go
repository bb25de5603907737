// Package lua assembles a Redis script from Lua files, since Redis has no require. The other
// packages under l2 use it to share helpers among their scripts.
package lua

import (
	"embed"
	"regexp"

	"github.com/corral/corral/internal/redisx"
)

// Clock is the source of clock.lua.
//
//go:embed clock.lua
var Clock string

var includeLine = regexp.MustCompile(`(?m)^--include (\S+\.lua).*$`)

// Load returns the named file, with each line of this form replaced by the file that it names:
//
//	--include lock.lua for readLock, writeLock
//
// The words after the file's name tell the reader what the script takes from it. Two names are not
// in files: lua/clock.lua and redisx/primary.lua. Load panics if a file is missing.
func Load(files embed.FS, name string) string {
	switch name {
	case "lua/clock.lua":
		return Clock
	case "redisx/primary.lua":
		return redisx.PrimaryLua
	}
	source, err := files.ReadFile(name)
	if err != nil {
		panic(err)
	}
	return includeLine.ReplaceAllStringFunc(string(source), func(line string) string {
		return Load(files, includeLine.FindStringSubmatch(line)[1])
	})
}

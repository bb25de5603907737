// Package lua assembles a Redis script from Lua files, since Redis has no require. The packages
// invalidation, store and directory use it to share helpers among their scripts.
package lua

import (
	"embed"
	"regexp"

	"github.com/corral/corral/internal/redisx"
)

var includeLine = regexp.MustCompile(`(?m)^--include (\S+\.lua).*$`)

// Load returns the named file, with each line of this form replaced by the file that it names:
//
//	--include lock.lua for readLock, writeLock
//
// The words after the file's name tell the reader what the script takes from it. The name
// redisx/primary.lua stands for redisx.PrimaryLua. Load panics if a file is missing.
func Load(files embed.FS, name string) string {
	if name == "redisx/primary.lua" {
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

// Bench measures Corral, and other ways to cache, with real processes and servers.
//
//	go run ./bench [command] [flags]
//
// docs/benchmarks.md describes the commands.
package main

import (
	"os"

	"github.com/corral/corral/bench/internal/cli"
	"github.com/corral/corral/bench/internal/faults"
	"github.com/corral/corral/bench/internal/following"
	"github.com/corral/corral/bench/internal/growth"
	"github.com/corral/corral/bench/internal/peers"
	"github.com/corral/corral/bench/internal/scenario"
)

// The first command is the default.
var commands = []cli.Command{
	{Name: "stampede", Run: scenario.Stampede, Summary: "a herd on cold and expired keys"},
	{Name: "pages", Run: scenario.Pages, Summary: "list pages that overlap"},
	{Name: "hotkey", Run: scenario.HotKey, Summary: "one hot key across many expiries"},
	{Name: "overload", Run: scenario.Overload, Summary: "more misses than the database can serve"},
	{Name: "follow", Run: following.Run, Summary: "from a commit in PostgreSQL to fresh on every instance, against targets"},
	{Name: "peers", Run: peers.Run, Summary: "speed beside other Go caches and locks, against targets"},
	{Name: "growth", Run: growth.Run, Summary: "costs as instances, entries, values and caches grow"},
	{Name: "faults", Run: faults.Run, Summary: "the promises, checked while instances, links and Redis fail"},
}

func main() { os.Exit(cli.Main(commands, os.Args[1:])) }

// Bench measures Corral, and other ways to cache, with real processes and servers.
//
//	go run ./bench [command] [flags]
//
// -h lists the commands, and a command's -h its flags. Progress goes to standard
// error, and the tables to standard output. docs/benchmarks.md, docs/performance.md
// and docs/faults.md have the figures.
//
// # Redis
//
// A command uses the first of these that it has, and its output says which:
//
//  1. The server given by -redis, as redis://[user:password@]host:port[/db] or
//     rediss://, which must not be a Cluster. The run writes only under a random
//     prefix, corral-bench-…, and at the end finds those keys with SCAN and deletes
//     them. It never flushes.
//  2. A redis-server from PATH, or the one that CORRAL_REDIS_SERVER names, started
//     on a free loopback port.
//  3. An embedded miniredis. It runs scripts far more slowly than Redis, so its
//     timings mean little.
//
// # Exit codes
//
//	0    The run finished. Failed reads and missed targets are in the tables.
//	1    A server could not be used, the run failed, or faults found a violation.
//	2    A command or flag is wrong.
//	130  Ctrl-C or SIGTERM. What the run started is stopped, and its keys and tables removed.
//
// A failure is reported in one line, without the password of a URL or DSN. If the
// command is killed outright its instances end too, but its keys and tables stay on
// a server that was given.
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
	{Name: "follow", Run: following.Run, Summary: "from a commit in PostgreSQL or MySQL to fresh on every instance, against targets"},
	{Name: "peers", Run: peers.Run, Summary: "speed beside other Go caches and locks, against targets"},
	{Name: "growth", Run: growth.Run, Summary: "costs as instances, entries, values and caches grow"},
	{Name: "faults", Run: faults.Run, Summary: "the promises, checked while instances, links and Redis fail"},
}

func main() { os.Exit(cli.Main(commands, os.Args[1:])) }

// Package growth measures what Corral costs as instances, entries, values, caches
// and shards grow.
//
//	go run ./bench growth [flags]
//
// -h lists the flags and the parts. A fleet has up to 2000 instances; a thousand on
// few cores need a longer -redis-timeout. The shards part starts servers of its own,
// whatever -redis says.
//
// # Method
//
// An instance is a Client with connections of its own. All run in this process,
// and share the machine with Redis, so the times of a large fleet are upper bounds.
//
// Redis's work comes from INFO. Commands include those inside scripts. Time in
// scripts is that of commandstats, which is elapsed time. CPU time is user and
// system time, so it includes the network, less what the server uses at rest. A
// few idle instances cost about as much as that rest varies, so take the cost of a
// question from a large fleet, or a long -time.
//
// A cache's ledger is one key, and so one core of one server. "Writes per second
// at a full core" is the writes that were made of 5,000 a second, over all the CPU
// time that Redis used meanwhile. It is a ceiling with no reads beside it, computed
// and not reached. A write's commands include the questions asked meanwhile.
// Each instance reads a key every second, so that none rests.
//
// A Delete is timed from its call until Stats shows every L1 empty. The heap is
// what is live after two collections, less what was before the Client was made.
package growth

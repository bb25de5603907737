// Package scenario has bench's stampede, pages, hotkey and overload commands. Each runs a fleet of
// instances against one Redis and one database, once for each strategy. Start reading at
// stampede.go, and then rig.go. instance.go has the code that runs in the instances.
//
// # Work
//
// In each wave of stampede, every caller of every instance reads one key, all at the same moment.
// The first wave finds the keys cold. Each later wave starts one TTL after the previous one ended.
// In a wave that outlasts the TTL, a key can be loaded again.
//
// In pages, every caller reads consecutive rows of a cold list, all at the same
// moment. Pages start at random rows, which are the same in every run.
//
// In hotkey, every instance reads one key at a steady rate. The first load is left out.
//
// In overload, misses arrive at a multiple of the database's capacity, which is
// -pool / -load-time. They are evenly spaced, and go to the instances in turn. Each combination of
// load and strategy gets new instances. The default run takes a little over three minutes.
//
// In hotkey and overload, a read starts on schedule whether or not earlier ones have finished, so a
// stall counts for every read that it affects.
//
// Before anything is timed, each instance dials its connections and reads one warm-up row through
// the strategy. Each strategy has its own key prefix. All the processes that the command starts
// share one machine, so times include waiting for a core. A run is refused if a strategy would make
// over 5 million reads, or its rows would take over 2 GiB.
//
// # Columns
//
//   - DB queries and rows loaded come from the database's own log.
//   - Percentiles run from a call to its answer, over all reads of all instances,
//     failed ones included.
//   - Redis commands are those that the instances sent, counted by a go-redis hook. A script call
//     counts as one, each command in a pipeline counts, and subscriptions do not count.
//   - "With those in scripts" is the server's total_commands_processed, which
//     includes the commands of any other client.
//   - Errors are reads that failed or returned the wrong row.
//
// In overload, a read is useful if it got its row before the deadline, refused if it got
// ErrOverloaded by then, late if it got nothing, and otherwise an error. Times are counted from
// when the read was due. Useful/s covers the second half of -duration, and the other columns cover
// all reads. DB queries include cancelled ones, and wasted is DB queries minus useful answers. pgx
// closes the connection of a cancelled query, so a baseline's waste depends on how fast the machine
// reconnects. The simulated database cancels at no cost, and so begins nearly every query.
//
// # The database
//
// The simulated database is a server in the command's own process. A query waits for
// one of -pool connections, which all instances share, is logged, and holds the
// connection for -load-time. A deadline or a cancellation ends the wait or the query.
//
// With -postgres the command creates two unlogged tables, corral_bench_… and its
// _log, and drops them at the end. A query is one statement that logs itself, sleeps
// for -load-time and selects the rows. Each instance gets an equal share of -pool,
// rounded down but at least one connection.
package scenario

// Package following is the "follow" command of bench. It times how long a commit takes to reach
// every instance, through a follower or an explicit Delete. It does so on a quiet database
// (quiet.go), and while the server commits as fast as it can (flood.go). It measures PostgreSQL,
// and then MySQL or MariaDB (database.go). Start reading at following.go.
//
// # Method
//
// A probe is a commit that is timed, from its return until the last instance has reloaded the row.
// Between reads of the row, a reader sleeps for -poll on the quiet database, and for a millisecond
// while the writers run.
//
// Under full load, the writers commit single rows, and there is a probe every 100 ms. Lag growth
// compares the median lag of the first and last thirds of the run. A canary, which is a cached row
// that nobody changes, reveals any Clear. The follower's MaxLag is turned off, so that it hides no
// lag, and ReplicaLag outlasts the run, so that no row expires.
//
// Each mode has a new table in a schema of its own, and all modes of a database use one server.
// The run's schemas, publication and slot are removed afterwards. A MySQL server keeps the run's
// commits in its binary log until that log expires.
package following

// Package following is the follow command. It times a commit's way to every instance, with
// a follower and with an explicit Delete, at rest and while PostgreSQL commits all that it can.
//
// # Method
//
// A time runs from the commit's return until the last instance has the new row,
// reload included. Readers sleep between looks at a row: for -poll at rest, and for a
// millisecond while the writers run.
//
// Flat out, the writers commit single rows, and one more commit is timed every 100 ms.
// Growth compares the median lag of the first and last thirds. A cached row that
// nobody changes reveals any Clear. The bound on staleness is lifted, so that it
// hides no lag. The run's schemas, publication and slot are removed afterwards.
package following

// Package sim is the simulation, all of which is test code. Several instances, a
// pretend database and miniredis run in a testing/synctest bubble, under faults that
// overlap, and their history is held to the promises. It uses the public API alone.
//
//	go test ./internal/sim                    # the default seeds
//	go test ./internal/sim -v -sim.for 5m     # as many seeds as fit
//	go test ./internal/sim -sim.seed 7        # one seed
//
// docs/faults.md has the method.
package sim

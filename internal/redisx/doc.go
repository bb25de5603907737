// Package redisx sends the library's commands to Redis, on behalf of internal/l2, lock and the
// corral command. It bounds every wait for a reply whatever the go-redis client's settings, lets
// concurrent callers share pipelines and script runs, and stops calling a node that is down.
//
// A [Call] is a script, a command or a plain read (MGET with no script), and an [Op] is one use of
// a Call. A pipeline is the ops that travel to one node together. A round trip is the work of
// sending a pipeline, and includes resending the commands that Redis turns away. A health probe
// tests whether a node serves, and a topology probe whether one address hides several shards.
//
// # The path of one op
//
//  1. [Executor.Send] picks the queue of the op's node, and returns a channel (executor.go).
//  2. The node queue adds the op to a waiting pipeline (pipeline.go). Once fewer than maxInFlight
//     pipelines are in flight, it starts a goroutine to send that one (queue.go). [Executor.Do]
//     skips this step if the queue is idle, and takes the rest on its caller's goroutine.
//  3. The round trip (roundtrip.go) turns the ops into commands, merging those of one Call
//     (command.go, plainread.go), and passes the commands to go-redis. It adds a WAIT if an op must
//     reach a replica (replicas.go).
//  4. Meanwhile an idle timeout (timeout.go) measures how long the node has been silent. If it
//     expires, the queue's monitor (monitor.go) fails the op without waiting for go-redis. On
//     the caller's own goroutine, the socket's deadline ends the wait instead.
//  5. A command that met a redirect, a missing script or a stale connection is resent (retry.go).
//  6. nodeQueue.finish writes the result into the op, updates the node's circuit breaker
//     (breaker.go), starts the next pipeline, and closes the channel of step 1.
//
// Beside this path, cluster.go finds the primaries of a Cluster, and goredis.go holds what relies
// on undocumented behaviour of go-redis.
package redisx

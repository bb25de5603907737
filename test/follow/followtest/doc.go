// Package followtest has what the tests of package follow's sources share. Read fleet.go first: a
// Fleet is a set of Instances of an application, over one Redis and one Database.
//
// [Promises] runs the checks that every source must pass. They are in promises.go (delivery and
// failures), rules.go (kinds of rule), rollout.go (deploys) and safety.go (set-up and migrations).
//
// The sentinel is a cached user that no test changes, so its absence shows a Clear.
package followtest

// Package overload carries the signals by which a cache tells the fleet that it is limiting its
// loads. Package cache/internal/adaptive decides when to send one, and what to do about one.
package overload

import (
	_ "embed" // The script is embedded.
	"fmt"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/l2/notification"
	"github.com/corral/corral/internal/redisx"
)

// minInterval is the least time between two signals of one cache and one kind, starved or not,
// however many instances send them. Redis writes each to every instance, so a large fleet would
// otherwise swamp it.
const minInterval = time.Second

var (
	//go:embed signal.lua
	signalLua  string
	signalCall = &redisx.Call{Script: redisx.NewPublishingScript("signal", signalLua)}
)

// A Signal says that a cache's database is overloaded.
type Signal struct {
	// Budget is how long the cache's callers wait for a load.
	Budget time.Duration
	// Starved means that the cache's loads are late even though it limits them.
	Starved bool
}

// Send publishes a cache's signal, and does not wait. A signal may be lost, so it reports no error.
func Send(executor *redisx.Executor, prefix, cache string, s Signal) {
	key := prefix + ":{" + cache + "}:overloaded"
	if s.Starved {
		key = prefix + ":{" + cache + "}:starved"
	}
	message := fmt.Sprintf("%s %s %d %t", cache, notification.Overload, s.Budget.Microseconds(), s.Starved)
	executor.Send(&redisx.Op{
		Call: signalCall,
		Keys: []string{key},
		Args: []any{minInterval.Milliseconds(), notification.Channel(prefix), message},
	})
}

// Parse reads the body of a notification.Overload, and reports false if it is malformed.
func Parse(body string) (s Signal, ok bool) {
	var micros int64
	_, err := fmt.Sscanf(body, "%d %t", &micros, &s.Starved)
	s.Budget = time.Duration(micros) * time.Microsecond
	return s, err == nil && micros > 0 && micros <= monotime.Longest.Microseconds()
}

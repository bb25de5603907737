package endpoints

import (
	"slices"
	"testing"

	"github.com/corral/corral/internal/testenv/faultnet"
	"github.com/corral/corral/internal/testenv/redisproc"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// Corral logs these texts for an endpoint that lacks a feature.
const (
	noSubscribe    = "has no SUBSCRIBE"
	unacknowledged = "not acknowledged by a replica"
)

type endpoint struct {
	start func(testing.TB) *Redis
	lacks []string
}

func own(start func() (*redisproc.Deployment, error)) func(testing.TB) *Redis {
	return func(t testing.TB) *Redis { return Own(t, start) }
}

// refusing returns a proxy rule that answers the given commands with an error.
func refusing(text string, commands ...string) func([]string) []string {
	return func(args []string) []string {
		if slices.Contains(commands, args[0]) {
			return faultnet.Refusal(text)
		}
		return args
	}
}

func twemproxy(hashTag string, refused ...string) endpoint {
	return endpoint{lacks: []string{noSubscribe, unacknowledged}, start: func(t testing.TB) *Redis {
		r := Own(t, func() (*redisproc.Deployment, error) { return redisproc.Twemproxy(hashTag) })
		return r.Behind(t, refusing("ERR unsupported command", append(refused, "hello", "client")...))
	}}
}

// serverless imitates ElastiCache Serverless, which has no WAIT and lets no script publish.
func serverless(t testing.TB) *Redis {
	r := Own(t, func() (*redisproc.Deployment, error) {
		return redisproc.OneAddressCluster("rename-command publish clientpublish", `rename-command wait ""`)
	})
	return r.Behind(t, func(args []string) []string {
		if args[0] == "publish" {
			args[0] = "clientpublish"
		}
		return args
	})
}

func oneAddressCluster() (*redisproc.Deployment, error) { return redisproc.OneAddressCluster() }

var endpoints = map[string]endpoint{
	"one server":                  {start: func(t testing.TB) *Redis { return Real(t) }},
	"Sentinel":                    {start: Sentinel},
	"Cluster":                     {start: SharedCluster},
	"one-address cluster":         {start: own(oneAddressCluster)},
	"like ElastiCache Serverless": {start: serverless},
	"twemproxy":                   twemproxy("{}"),
	"twemproxy with other tags":   twemproxy("::"),
	"twemproxy without hash tags": twemproxy(""),
	"like Envoy":                  twemproxy("{}", "info", "wait", "subscribe"),
	"Valkey":                      {start: own(redisproc.Valkey)},
	"Kvrocks":                     {start: own(redisproc.Kvrocks)},
}

// eachPromise runs the checks in parallel against r. The only warnings allowed are those that
// contain a text in lacks.
func eachPromise(t *testing.T, r *Redis, adjust func(*fleet), lacks ...string) {
	for name, check := range promises {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, r)
			adjust(f)
			check(f)
			f.onlyWarned(lacks...)
		})
	}
}

func TestPromises(t *testing.T) {
	t.Parallel()
	for name, e := range endpoints {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := e.start(t)
			eachPromise(t, r, func(*fleet) {}, e.lacks...)
			t.Run("an outage", func(t *testing.T) {
				t.Parallel()
				checkOutage(newFleet(t, r))
			})
			if !slices.Contains(e.lacks, noSubscribe) {
				t.Run("notifications", func(t *testing.T) {
					t.Parallel()
					checkNotifications(newFleet(t, r))
				})
			}
		})
	}
}

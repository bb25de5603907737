package prom_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/telemetry/prom"
)

func ExampleNewCollector() {
	client := cache.NewLocalClient()
	defer client.Close()

	registry := prometheus.NewRegistry()
	registry.MustRegister(prom.NewCollector(client, nil)) // nil: no lock.Client

	users, err := cache.New(client, "users", cache.Options[int, string]{TTL: time.Minute})
	if err != nil {
		log.Fatal(err)
	}
	for range 3 {
		_, _ = users.GetOrLoad(context.Background(), 42, func(context.Context, int) (string, error) { return "Ann", nil })
	}

	families, _ := registry.Gather()
	for _, family := range families {
		if family.GetName() == "corral_cache_reads_total" {
			for _, m := range family.Metric {
				fmt.Println(m.Label[0].GetValue(), m.Label[1].GetValue(), m.Counter.GetValue())
			}
		}
	}
	// Output:
	// users local_hit 2
	// users miss 1
	// users remote_hit 0
}

package measure

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"testing"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/redisx"
	"github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/lock"
)

func TestEveryStatHasOneMetric(t *testing.T) {
	checkStatMetrics[cache.Stats](t, cacheStatMetrics, "LocalHits", "RemoteHits", "Misses")
	checkStatMetrics[lock.Stats](t, lockStatMetrics, "WaitTime", "HoldTime")
}

func checkStatMetrics[S any](t *testing.T, metrics map[string]*Metric, elsewhere ...string) {
	for field := range reflect.TypeFor[S]().Fields() {
		var stats S
		reflect.ValueOf(&stats).Elem().FieldByIndex(field.Index).Set(reflect.ValueOf(1).Convert(field.Type))
		readers := 0
		emitStats(func(_ *Metric, value float64, _ ...string) {
			if value != 0 {
				readers++
			}
		}, metrics, stats)
		if !slices.Contains(elsewhere, field.Name) {
			redistest.Equal(t, "metrics that read "+field.Name, readers, 1)
		}
	}
}

func TestOutcome(t *testing.T) {
	for err, want := range map[error]string{
		nil:                          "ok",
		errors.New("no row for ann"): "error",
		redisx.ErrTimeout:            "timeout",
		lock.ErrNotHeld:              "lost",
		fmt.Errorf("query: %w", context.DeadlineExceeded):          "timeout",
		errors.Join(lock.ErrNotAcquired, context.DeadlineExceeded): "not_acquired",
		errors.Join(lock.ErrUnavailable, context.DeadlineExceeded): "unavailable",
	} {
		redistest.Equal(t, fmt.Sprint("outcome of ", err), Outcome(err), want)
	}
}

package measure

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"testing"

	"github.com/corral/corral/internal/redisx"
	"github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/lock"
)

func TestEveryStatHasOneMetric(t *testing.T) {
	checkStatMetrics(t, cacheStatMetrics, "LocalHits", "RemoteHits", "Misses")
	checkStatMetrics(t, lockStatMetrics, "WaitTime", "HoldTime")
}

func checkStatMetrics[S any](t *testing.T, metrics []statMetric[S], elsewhere ...string) {
	for field := range reflect.TypeFor[S]().Fields() {
		var stats S
		reflect.ValueOf(&stats).Elem().FieldByIndex(field.Index).Set(reflect.ValueOf(1).Convert(field.Type))
		readers := 0
		for _, f := range metrics {
			if f.read(&stats) != 0 {
				readers++
			}
		}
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

package otel_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"

	global "go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/telemetry/internal/telemetrytest"
	"github.com/corral/corral/telemetry/otel"
)

func TestMain(m *testing.M) { redistest.Main(m) }

type sdk struct {
	otel.Options
	reader *sdkmetric.ManualReader
	spans  *tracetest.SpanRecorder
}

func newSDK() *sdk {
	s := &sdk{reader: sdkmetric.NewManualReader(), spans: tracetest.NewSpanRecorder()}
	s.MeterProvider = sdkmetric.NewMeterProvider(sdkmetric.WithReader(s.reader))
	s.TracerProvider = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(s.spans))
	return s
}

func instrument(t *testing.T, opts otel.Options) (w *telemetrytest.Workload, stop func() error) {
	w = telemetrytest.Start(t)
	stop, err := otel.Instrument(w.Caches, w.Locks, opts)
	redistest.Must(t, err)
	return w, stop
}

func text(attrs attribute.Set) string {
	return strings.ReplaceAll(attrs.Encoded(attribute.DefaultEncoder()), "corral.", "")
}

// collect returns each series by name, unit, kind and attributes. A histogram gives its count.
func (s *sdk) collect(t *testing.T) map[string]float64 {
	var data metricdata.ResourceMetrics
	redistest.Must(t, s.reader.Collect(t.Context(), &data))
	series := map[string]float64{}
	for _, scope := range data.ScopeMetrics {
		for _, m := range scope.Metrics {
			add := func(kind string, attrs attribute.Set, value float64) {
				series[fmt.Sprintf("%s %s %s [%s]", m.Name, m.Unit, kind, text(attrs))] = value
			}
			switch data := m.Data.(type) {
			case metricdata.Sum[float64]:
				for _, p := range data.DataPoints {
					add(map[bool]string{true: "counter", false: "updown"}[data.IsMonotonic], p.Attributes, p.Value)
				}
			case metricdata.Gauge[float64]:
				for _, p := range data.DataPoints {
					add("gauge", p.Attributes, p.Value)
				}
			case metricdata.Histogram[float64]:
				for _, p := range data.DataPoints {
					add("histogram", p.Attributes, float64(p.Count))
				}
			}
		}
	}
	return series
}

func TestMetrics(t *testing.T) {
	s := newSDK()
	w, _ := instrument(t, s.Options)
	w.Read(t.Context(), t, func(context.Context) {})
	w.Lock(t.Context(), t)

	series := s.collect(t)
	for name, want := range map[string]float64{
		"corral.cache.reads {key} counter [cache.name=users,cache.result=local_hit]":               3,
		"corral.cache.reads {key} counter [cache.name=users,cache.result=remote_hit]":              1,
		"corral.cache.reads {key} counter [cache.name=users,cache.result=miss]":                    2,
		"corral.cache.local.entries {entry} updown [cache.name=users]":                             2,
		"corral.cache.redis.up  gauge []":                                                          1,
		"corral.cache.load.duration s histogram [cache.name=users,outcome=ok]":                     1,
		"corral.cache.load.duration s histogram [cache.name=users,outcome=error,error.type=error]": 1,
		"corral.lock.acquisitions {call} counter []":                                               2,
		"corral.lock.wait.duration s histogram [lock.kind=fenced,outcome=not_acquired]":            1,
		"corral.lock.hold.duration s histogram [lock.kind=simple,outcome=lost,error.type=lost]":    1,
	} {
		redistest.Equal(t, name, series[name], want)
	}

	manual, err := os.ReadFile("../../docs/telemetry.md")
	redistest.Must(t, err)
	for name := range series {
		redistest.Equal(t, name+" shows a key, a lock's name or an error's text", strings.Contains(name, telemetrytest.Private), false)
		redistest.Equal(t, name+" is in the manual", strings.Contains(string(manual), "`"+strings.Fields(name)[0]+"`"), true)
	}
}

func TestSpansAreUnderTheCaller(t *testing.T) {
	s := newSDK()
	w, _ := instrument(t, s.Options)
	ctx, request := s.TracerProvider.Tracer("test").Start(t.Context(), "request")
	var inLoader []trace.SpanID
	w.Read(ctx, t, func(ctx context.Context) { inLoader = append(inLoader, trace.SpanContextFromContext(ctx).SpanID()) })
	w.Lock(ctx, t)

	var got strings.Builder
	for _, span := range s.spans.Ended() {
		redistest.Equal(t, "the parent of "+span.Name(), span.Parent().SpanID(), request.SpanContext().SpanID())
		attrs := text(attribute.NewSet(span.Attributes()...))
		fmt.Fprintf(&got, "\n%s %v %d events %s", span.Name(), span.Status(), len(span.Events()), attrs)
	}
	redistest.Equal(t, "spans", got.String(), `
corral.load users {Unset } 0 events cache.load.background=false,cache.load.keys=1,cache.name=users,outcome=ok
corral.load users {Error error} 0 events cache.load.background=false,cache.load.keys=1,cache.name=users,outcome=error,error.type=error
corral.lock fenced {Unset } 0 events lock.kind=fenced,outcome=ok
corral.lock fenced {Unset } 0 events lock.kind=fenced,outcome=not_acquired
corral.lock simple {Unset } 0 events lock.kind=simple,outcome=ok`)
	redistest.Equal(t, "the parent of a loader's own spans", inLoader[0], s.spans.Ended()[0].SpanContext().SpanID())

	redistest.Must(t, w.Locks.Simple("job").Do(ctx, func(ctx context.Context) error {
		redistest.Equal(t, "the span that work under a lock goes under", trace.SpanFromContext(ctx), request)
		return nil
	}))
}

func TestAttributesTellClientsApart(t *testing.T) {
	s := newSDK()
	s.Attributes = []attribute.KeyValue{attribute.String("client", "east")}
	east, _ := instrument(t, s.Options)
	s.Attributes[0] = attribute.String("client", "west")
	instrument(t, s.Options)
	east.Lock(t.Context(), t)

	series := s.collect(t)
	redistest.Equal(t, "east's locks", series["corral.lock.acquisitions {call} counter [client=east]"], 2)
	redistest.Equal(t, "west is up", series["corral.cache.redis.up  gauge [client=west]"], 1)
	redistest.Equal(t, "a span's first attribute", s.spans.Ended()[0].Attributes()[0].Value.AsString(), "east")
}

func TestStop(t *testing.T) {
	s := newSDK()
	w, stop := instrument(t, s.Options)
	redistest.Must(t, stop())
	w.Read(t.Context(), t, func(context.Context) {})
	w.Lock(t.Context(), t)
	redistest.Equal(t, "series", len(s.collect(t)), 0)
	redistest.Equal(t, "spans", len(s.spans.Ended()), 0)
}

func TestGlobalProvidersAreTheDefault(t *testing.T) {
	s := newSDK()
	global.SetMeterProvider(s.MeterProvider)
	global.SetTracerProvider(s.TracerProvider)
	w, _ := instrument(t, otel.Options{})
	w.Lock(t.Context(), t)
	redistest.Equal(t, "locks", s.collect(t)["corral.lock.acquisitions {call} counter []"], 2)
	redistest.Equal(t, "spans", len(s.spans.Ended()), 3)
}

func TestWriteHasASpanWithoutItsKeys(t *testing.T) {
	s := newSDK()
	w, _ := instrument(t, s.Options)
	ctx, request := s.TracerProvider.Tracer("test").Start(t.Context(), "request")
	redistest.Must(t, telemetrytest.NewUsers(t, w.Caches).Delete(ctx, telemetrytest.Private))
	span := s.spans.Ended()[0]
	redistest.Equal(t, "its parent", span.Parent().SpanID(), request.SpanContext().SpanID())
	redistest.Equal(t, "the span", span.Name()+" "+text(attribute.NewSet(span.Attributes()...)),
		"corral.write users cache.name=users,cache.write.clear=false,cache.write.keys=1,"+
			"cache.write.set=false,cache.write.tags=0,outcome=ok")
}

func TestClosingRemovesTheSeries(t *testing.T) {
	delta := func(sdkmetric.InstrumentKind) metricdata.Temporality { return metricdata.DeltaTemporality }
	for name, temporality := range map[string]sdkmetric.TemporalitySelector{
		"cumulative": sdkmetric.DefaultTemporalitySelector, "delta": delta,
	} {
		t.Run(name, func(t *testing.T) {
			s := &sdk{reader: sdkmetric.NewManualReader(sdkmetric.WithTemporalitySelector(temporality))}
			s.MeterProvider = sdkmetric.NewMeterProvider(sdkmetric.WithReader(s.reader))
			w, _ := instrument(t, s.Options)
			w.Read(t.Context(), t, func(context.Context) {})
			w.OpenAndClose(t, 20)
			left := func(text string) (n int) {
				for series := range s.collect(t) {
					keptBySDK := name == "cumulative" && strings.Contains(series, " histogram ")
					if strings.Contains(series, text) && !keptBySDK {
						n++
					}
				}
				return n
			}
			redistest.Equal(t, "an open cache has series", left("name=users") > 0, true)
			redistest.Equal(t, "series of closed caches", left("name=tenant"), 0)

			redistest.Must(t, w.Caches.Close())
			s.collect(t) // This collection flushes the last durations.
			redistest.Equal(t, "series of a closed Client", left("corral.cache.")+left("corral.follow."), 0)
		})
	}
}

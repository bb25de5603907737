// Package otel reports caches and locks to OpenTelemetry. It exports metrics, and a span in the
// caller's trace for each load, each write and each wait for a lock.
//
//	stop, err := otel.Instrument(caches, locks, otel.Options{})
//
// No key, lock name or error text is exported. docs/telemetry.md lists the metrics.
package otel

import (
	"fmt"
	"slices"

	global "go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/lock"
	"github.com/corral/corral/telemetry/internal/measure"
)

const instrumentationScope = "github.com/corral/corral/telemetry/otel"

// Options configure Instrument. The zero value of each is its default.
type Options struct {
	// MeterProvider gets the metrics. Default: the global one.
	MeterProvider metric.MeterProvider
	// TracerProvider gets the spans. Default: the global one.
	TracerProvider trace.TracerProvider
	// Attributes go on every metric and span. They tell apart clients that share a provider.
	Attributes []attribute.KeyValue
}

// An exporter holds the instruments of one call of Instrument. It is read-only once its hooks are
// added.
type exporter struct {
	source *measure.Source
	common []attribute.KeyValue
	tracer trace.Tracer

	observables map[*measure.Metric]metric.Float64Observable
	histograms  map[*measure.Metric]metric.Float64Histogram
}

// Instrument reports on the two clients, either of which may be nil, until stop is called. It also
// covers caches that are created later. Collecting the metrics sends nothing to Redis.
func Instrument(caches *cache.Client, locks *lock.Client, opts Options) (stop func() error, err error) {
	if opts.MeterProvider == nil {
		opts.MeterProvider = global.GetMeterProvider()
	}
	if opts.TracerProvider == nil {
		opts.TracerProvider = global.GetTracerProvider()
	}
	e := &exporter{
		source:      measure.NewSource(caches, locks, nil), // OpenTelemetry cannot remove a histogram's series.
		common:      slices.Clone(opts.Attributes),
		tracer:      opts.TracerProvider.Tracer(instrumentationScope),
		observables: make(map[*measure.Metric]metric.Float64Observable),
		histograms:  make(map[*measure.Metric]metric.Float64Histogram),
	}
	registration, err := e.register(opts.MeterProvider.Meter(instrumentationScope))
	if err != nil {
		return nil, fmt.Errorf("corral/otel: %w", err)
	}

	// The span hooks are added first, so that a duration's exemplar names its span.
	stopSpans := e.source.AddHooks(cache.Hooks{OnLoad: e.traceLoad, OnWrite: e.traceWrite}, lock.Hooks{OnWait: e.traceWait})
	stopDurations := e.source.Watch(e.observe)
	return func() error {
		stopSpans()
		stopDurations()
		return registration.Unregister()
	}, nil
}

// outcomeAttributes returns the attributes for outcome, which for a failure include the
// conventional error.type. Finding a lock held by someone else is not a failure.
func outcomeAttributes(outcome string) (attrs []attribute.KeyValue, failed bool) {
	attrs = append(attrs, attribute.String(measure.OutcomeLabel.OTel, outcome))
	failed = outcome != measure.OK && outcome != measure.NotAcquired
	if failed {
		attrs = append(attrs, attribute.String("error.type", outcome))
	}
	return attrs, failed
}

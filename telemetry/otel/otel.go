// Package otel reports caches and locks to OpenTelemetry. It exports metrics, and a span in the
// caller's trace for each load, each write and each wait for a lock.
//
//	stop, err := otel.Instrument(caches, locks, otel.Options{})
//
// No key, lock name or error text is exported. docs/telemetry.md lists the metrics.
package otel

import (
	"context"
	"fmt"
	"slices"
	"time"

	global "go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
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

// register creates an instrument for each metric, and has meter call e.collect.
func (e *exporter) register(meter metric.Meter) (metric.Registration, error) {
	for _, m := range e.source.Metrics() {
		if err := e.createInstrument(meter, m); err != nil {
			return nil, err
		}
	}
	var all []metric.Observable
	for _, o := range e.observables {
		all = append(all, o)
	}
	return meter.RegisterCallback(e.collect, all...)
}

func (e *exporter) createInstrument(meter metric.Meter, m *measure.Metric) (err error) {
	unit := metric.WithUnit(m.Unit)
	help := metric.WithDescription(m.Help)
	switch m.Kind {
	case measure.Counter:
		e.observables[m], err = meter.Float64ObservableCounter(m.Name, unit, help)
	case measure.UpDownCounter:
		e.observables[m], err = meter.Float64ObservableUpDownCounter(m.Name, unit, help)
	case measure.Gauge:
		e.observables[m], err = meter.Float64ObservableGauge(m.Name, unit, help)
	case measure.Histogram:
		e.histograms[m], err = meter.Float64Histogram(m.Name, unit, help, metric.WithExplicitBucketBoundaries(measure.Buckets...))
	}
	return err
}

func (e *exporter) collect(_ context.Context, o metric.Observer) error {
	e.source.Read(func(m *measure.Metric, value float64, labels ...string) {
		o.ObserveFloat64(e.observables[m], value, e.attributes(m, labels))
	})
	return nil
}

func (e *exporter) observe(ctx context.Context, m *measure.Metric, elapsed time.Duration, labels ...string) {
	e.histograms[m].Record(ctx, elapsed.Seconds(), e.attributes(m, labels))
}

func (e *exporter) attributes(m *measure.Metric, values []string) metric.MeasurementOption {
	attrs := slices.Clone(e.common)
	for i, label := range m.Labels {
		if label == measure.OutcomeLabel {
			outcome, _ := outcomeAttributes(values[i])
			attrs = append(attrs, outcome...)
		} else {
			attrs = append(attrs, attribute.String(label.OTel, values[i]))
		}
	}
	return metric.WithAttributeSet(attribute.NewSet(attrs...))
}

func (e *exporter) traceLoad(ctx context.Context, load cache.LoadInfo) (context.Context, func(error)) {
	return e.startSpan(ctx, "corral.load "+load.Cache,
		attribute.String(measure.CacheLabel.OTel, load.Cache),
		attribute.Int("corral.cache.load.keys", load.Keys),
		attribute.Bool("corral.cache.load.background", load.Background))
}

func (e *exporter) traceWrite(ctx context.Context, write cache.WriteInfo) (context.Context, func(error)) {
	return e.startSpan(ctx, "corral.write "+write.Cache,
		attribute.String(measure.CacheLabel.OTel, write.Cache),
		attribute.Int("corral.cache.write.keys", len(write.Keys)),
		attribute.Int("corral.cache.write.tags", len(write.Tags)),
		attribute.Bool("corral.cache.write.set", write.Set),
		attribute.Bool("corral.cache.write.clear", write.Clear))
}

func (e *exporter) traceWait(ctx context.Context, info lock.Info) (context.Context, func(error)) {
	return e.startSpan(ctx, "corral.lock "+info.Kind, attribute.String(measure.KindLabel.OTel, info.Kind))
}

// startSpan starts a span, and returns the function that ends it with an outcome.
func (e *exporter) startSpan(ctx context.Context, name string, attrs ...attribute.KeyValue) (context.Context, func(error)) {
	ctx, span := e.tracer.Start(ctx, name, trace.WithAttributes(e.common...), trace.WithAttributes(attrs...))
	return ctx, func(err error) {
		outcome := measure.Outcome(err)
		attrs, failed := outcomeAttributes(outcome)
		span.SetAttributes(attrs...)
		if failed {
			span.SetStatus(codes.Error, outcome)
		}
		span.End()
	}
}

package otel

import (
	"context"
	"slices"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/corral/corral/telemetry/internal/measure"
)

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

// Package prom exports the metrics of caches and locks to Prometheus.
//
//	prometheus.MustRegister(prom.NewCollector(caches, locks))
//
// No key or lock name becomes a label. docs/telemetry.md lists the metrics.
package prom

import (
	"context"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/lock"
	"github.com/corral/corral/telemetry/internal/measure"
)

// A collector is read-only once NewCollector has returned.
type collector struct {
	source     *measure.Source
	descs      map[*measure.Metric]*prometheus.Desc
	histograms map[*measure.Metric]*prometheus.HistogramVec
}

// NewCollector returns a collector of the two clients, either of which may be nil.
// It also covers caches that are created later, and drops the series of those that close.
// Collecting sends nothing to Redis.
//
// NewCollector adds hooks that last as long as the clients, so call it once for each client.
// To have several collectors in one registry, label them with [prometheus.WrapRegistererWith].
func NewCollector(caches *cache.Client, locks *lock.Client) prometheus.Collector {
	c := &collector{
		descs:      make(map[*measure.Metric]*prometheus.Desc),
		histograms: make(map[*measure.Metric]*prometheus.HistogramVec),
	}
	c.source = measure.NewSource(caches, locks, func(m *measure.Metric, labels ...string) {
		c.histograms[m].DeleteLabelValues(labels...)
	})
	for _, m := range c.source.Metrics() {
		var labels []string
		for _, label := range m.Labels {
			labels = append(labels, label.Prometheus)
		}
		if m.Kind == measure.Histogram {
			opts := prometheus.HistogramOpts{Name: nameOf(m), Help: m.Help, Buckets: measure.Buckets}
			c.histograms[m] = prometheus.NewHistogramVec(opts, labels)
		} else {
			c.descs[m] = prometheus.NewDesc(nameOf(m), m.Help, labels, nil)
		}
	}
	c.source.Watch(func(_ context.Context, m *measure.Metric, elapsed time.Duration, labels ...string) {
		c.histograms[m].WithLabelValues(labels...).Observe(elapsed.Seconds())
	})
	return c
}

var unitSuffixes = map[string]string{"s": "_seconds", "By": "_bytes"}

// nameOf turns m's OpenTelemetry name and unit into a name that follows Prometheus's conventions.
func nameOf(m *measure.Metric) string {
	name := strings.ReplaceAll(m.Name, ".", "_") + unitSuffixes[m.Unit]
	if m.Kind == measure.Counter {
		name += "_total"
	}
	return name
}

func (c *collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range c.descs {
		out <- desc
	}
	for _, h := range c.histograms {
		h.Describe(out)
	}
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	c.source.Read(func(m *measure.Metric, value float64, labels ...string) {
		kind := prometheus.GaugeValue
		if m.Kind == measure.Counter {
			kind = prometheus.CounterValue
		}
		out <- prometheus.MustNewConstMetric(c.descs[m], kind, value, labels...)
	})
	for _, h := range c.histograms {
		h.Collect(out)
	}
}

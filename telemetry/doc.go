// Package telemetry holds the exporters: prom for Prometheus, and otel for
// OpenTelemetry. Nothing else in the library imports them, so a program links
// only the one that it uses.
package telemetry

package otel

import (
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/lock"
	"github.com/corral/corral/telemetry/internal/measure"
)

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

package otel_test

import (
	"context"
	"fmt"
	"log"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/telemetry/otel"
)

func ExampleInstrument() {
	spans := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	client := cache.NewLocalClient()
	defer client.Close()

	stop, err := otel.Instrument(client, nil, otel.Options{TracerProvider: provider}) // nil: no lock.Client
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = stop() }()

	users, err := cache.New(client, "users", cache.Options[int, string]{TTL: time.Minute})
	if err != nil {
		log.Fatal(err)
	}
	ctx, request := provider.Tracer("shop").Start(context.Background(), "GET /users/{id}")
	for range 3 { // The first read loads. The other two are hits, which make no span.
		_, _ = users.GetOrLoad(ctx, 42, func(context.Context, int) (string, error) { return "Ann", nil })
	}
	request.End()

	for _, span := range spans.Ended() {
		fmt.Println(span.Name())
	}
	// Output:
	// corral.load users
	// GET /users/{id}
}

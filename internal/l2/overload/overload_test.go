package overload

import (
	"log/slog"
	"testing"
	"time"

	"github.com/corral/corral/internal/l2/notification"
	"github.com/corral/corral/internal/redisx"
	. "github.com/corral/corral/internal/testenv/redistest"
)

func TestMain(m *testing.M) { Main(m) }

func TestASignalIsPublishedUnlessOneOfItsKindJustWas(t *testing.T) {
	EachTopology(t, func(t *testing.T, r *Redis) {
		rdb := r.Client(t)
		executor, err := redisx.New(rdb, redisx.Options{Timeout: time.Minute, Logger: slog.New(slog.DiscardHandler)})
		Must(t, err)
		defer executor.Close()
		subscription := rdb.Subscribe(t.Context(), notification.Channel("test"))
		defer subscription.Close()
		_, err = subscription.Receive(t.Context())
		Must(t, err)
		wantNext := func(want Signal) {
			t.Helper()
			cache, kind, body := notification.Split(Receive(t, subscription.Channel()).Payload)
			got, ok := Parse(body)
			Equal(t, "cache and kind", cache+" "+kind, "users "+notification.Overload)
			Equal(t, "well formed", ok, true)
			Equal(t, "signal", got, want)
		}

		// This key stands for a signal of a moment ago. It lasts however slowly the test runs.
		const recent = "test:{users}:overloaded"
		Must(t, rdb.Set(t.Context(), recent, 1, time.Hour).Err())
		Send(executor, "test", "users", Signal{Budget: time.Minute})
		starved := Signal{Budget: 300 * time.Millisecond, Starved: true}
		Send(executor, "test", "users", starved)
		wantNext(starved)

		// A key that has lost its expiry must not silence the fleet for ever.
		Must(t, rdb.Persist(t.Context(), recent).Err())
		Send(executor, "test", "users", Signal{Budget: time.Second})
		wantNext(Signal{Budget: time.Second})
		Equal(t, "the key never expires", rdb.PTTL(t.Context(), recent).Val() == -1, false)
	})
}

func TestAMalformedSignalIsRefused(t *testing.T) {
	for _, body := range []string{"", "1000", "0 false", "-5 true", "soon false", "9223372036854775807 false"} {
		_, ok := Parse(body)
		Equal(t, body, ok, false)
	}
}

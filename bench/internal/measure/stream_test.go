package measure

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestStreamDoesNotWaitForSlowCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, began := time.Now(), make([]time.Duration, 3)
		Stream(len(began), start.Add(time.Second), time.Second, func(i int) {
			began[i] = time.Since(start)
			time.Sleep(time.Minute)
		})
		if want := []time.Duration{time.Second, 2 * time.Second, 3 * time.Second}; !slices.Equal(began, want) {
			t.Errorf("calls began at %v, want %v", began, want)
		}
		const want = 63 * time.Second
		if got := time.Since(start); got != want {
			t.Errorf("Stream returned after %v, want %v", got, want)
		}
	})
}
